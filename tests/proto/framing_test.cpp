#include "proto/framing.h"

#include "tests/support/expectations.h"

namespace brickcache::test {
namespace {

void feed(FrameReader& reader, Payload bytes) {
  std::ranges::copy(bytes, reader.space().begin());
  reader.commit(bytes.size());
}

TEST(Framing, FramesSurviveAnySplitOfTheStream) {
  const std::vector<Frame> sent{
      Frame(8, std::byte{1}), {}, Frame(100'000, std::byte{2}), Frame(24, std::byte{3})};
  Frame stream;
  for (const Frame& payload : sent) std::ranges::copy(make_frame(payload), std::back_inserter(stream));
  for (const std::size_t step : {1, 7, 4096}) {
    FrameReader reader;
    std::vector<Frame> received;
    for (Payload rest = stream; !rest.empty(); rest = rest.subspan(std::min(step, rest.size()))) {
      feed(reader, rest.first(std::min(step, rest.size())));
      while (const auto payload = reader.next()) {
        EXPECT_EQ(reinterpret_cast<std::uintptr_t>(payload->data()) % 8, 0U);
        received.emplace_back(payload->begin(), payload->end());
      }
    }
    EXPECT_TRUE(received == sent) << "in steps of " << step;
  }
}

TEST(Framing, ABadHeaderIsRefusedBeforeItsPayloadArrives) {
  using namespace std::string_view_literals;
  for (const auto header : {"GET / HT"sv, "BRKC\x03\0\0\0"sv, "BRKC\x08\0\x40\0"sv}) {
    FrameReader reader;
    feed(reader, std::as_bytes(std::span(header)));
    EXPECT_TRUE(fails_with([&] { reader.next(); }, ErrorCode::protocol));
  }
}

}  // namespace
}  // namespace brickcache::test
