// What the command lines of both programs have in common.
#pragma once

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <functional>
#include <optional>
#include <string>

#include "proto/byte_size.h"
#include "proto/error.h"

namespace brickcache {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitWrongCall = 2;

/// An option whose text goes to `parse`. An `Error` from it makes the call a wrong one.
inline CLI::Option* add_parsed(CLI::App& app, const std::string& name, const std::string& form,
                               const std::string& help, std::function<void(const std::string&)> parse) {
  const auto checked = [name, parse = std::move(parse)](const std::string& text) {
    try {
      parse(text);
    } catch (const Error& error) {
      throw CLI::ValidationError(name, error.what());
    }
  };
  return app.add_option_function<std::string>(name, checked, help)->type_name(form);
}

template <class Size>
CLI::Option* add_size(CLI::App& app, const std::string& name, Size& bytes, const std::string& help) {
  return add_parsed(app, name, "SIZE", help, [&bytes](const std::string& text) { bytes = parse_size(text); });
}

/// The exit status, if the program has nothing more to do.
inline std::optional<int> parse_command_line(CLI::App& app, int argc, char** argv) {
  app.set_version_flag("--version", app.get_name() + " " BRICKCACHE_VERSION);
  app.failure_message([name = app.get_name()](const CLI::App* /*command*/, const CLI::Error& error) {
    return name + ": " + error.what() + "\nRun with --help for the options.\n";
  });
  try {
    app.parse(argc, argv);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitWrongCall;
  }
}

}  // namespace brickcache
