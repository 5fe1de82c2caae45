// An HDF5 file, the files that it links to, and its attributes.
#pragma once

#include <string>
#include <vector>

#include "cache/source/hdf5/library.h"
#include "cache/store/files.h"

namespace brickcache {

class Hdf5File {
 public:
  /// It, and each file that `open` is led to, become headers of the volume.
  Hdf5File(const std::string& path, Files& files);

  hid_t id() const { return file_.get(); }
  Files& files() const { return files_; }

  /// True if there is a link of this name, even one that leads nowhere.
  bool has(const std::string& name) const;

  /// A group or a dataset. Throws `not_found`, naming the file if a link leads to one that is lost.
  Hdf5Id open(const std::string& name) const;

  /// The names in a group.
  std::vector<std::string> children(const std::string& group) const;

  struct Dataset {
    std::string name;
    StoredIndex shape;
    bool numbers = false;
    std::string lost{};  ///< Why a link to another file cannot be followed.
  };

  /// All of them, and those that links to other files lead to. Those files are not noted.
  std::vector<Dataset> datasets() const;

 private:
  Hdf5Id open(const std::string& name, Files& files) const;

  Files& files_;
  Hdf5Id file_;
};

/// The file that an object is in.
std::string hdf5_file_name(hid_t object);
std::string hdf5_object_name(hid_t object);

/// Empty if there is no such attribute, or it is of another kind.
std::vector<std::string> hdf5_texts(hid_t object, const char* attribute);
std::vector<double> hdf5_numbers(hid_t object, const char* attribute);

double hdf5_number(hid_t object, const char* attribute, double otherwise);

/// All its strings as one: Imaris stores a text as an array of letters.
std::string hdf5_text(hid_t object, const char* attribute);

/// Of a small dataset. Empty if it is large, or not of numbers.
std::vector<double> hdf5_values(hid_t dataset);

}  // namespace brickcache
