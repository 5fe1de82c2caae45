// Formats that are known and not read, and what converts them.
#include <fmt/format.h>

#include "cache/source/formats.h"
#include "util/text.h"

namespace brickcache {
namespace {

using namespace std::string_view_literals;

struct OtherFormat {
  std::string_view signature;
  std::string_view endings;  ///< For one that has no signature, or another in some versions.
  const char* name;
  const char* way_out;
};

constexpr const char* kBioFormats = "bioformats2raw converts it to OME-Zarr";
constexpr const char* kClassicNetCdf = "MINC 1 or other classic NetCDF";
constexpr const char* kClassicWayOut = "mincconvert -2 or nccopy -k nc4 converts it";
constexpr const char* kUnpack = "unpack it first";

constexpr std::array<OtherFormat, 25> kOtherFormats{
    {{"ZISRAW"sv, ".czi", "Zeiss CZI", kBioFormats},
     {"\xda\xce\xbe\x0a"sv, ".nd2", "Nikon ND2", kBioFormats},
     {"\x70\0\0\0"sv, ".lif .lof .xlef", "Leica LIF", kBioFormats},
     {"OLYMPUSRAWFORMAT"sv, ".oir .oib .oif .vsi", "an Olympus file", kBioFormats},
     {{}, ".zvi", "Zeiss ZVI", kBioFormats},
     {{}, ".dv .r3d", "DeltaVision", kBioFormats},
     {{}, ".dm3 .dm4", "Gatan DigitalMicrograph", "IMOD's dm2mrc converts it"},
     {{}, ".ics .ids", "ICS", kBioFormats},
     {"CDF\x01"sv, {}, kClassicNetCdf, kClassicWayOut},
     {"CDF\x02"sv, {}, kClassicNetCdf, kClassicWayOut},
     {"CDF\x05"sv, {}, kClassicNetCdf, kClassicWayOut},
     {"\x0e\x03\x13\x01"sv, {}, "HDF4", "h4toh5 converts it"},
     {"MATLAB 5.0"sv, {}, "a MATLAB file from before version 7.3", "save it with -v7.3"},
     {"# vtk DataFile"sv, {}, "a legacy VTK file", "ParaView saves it as .vti"},
     {"# AmiraMesh"sv, {}, "AmiraMesh", kBioFormats},
     {"# Avizo"sv, {}, "AmiraMesh", kBioFormats},
     {"SIMPLE  ="sv, {}, "FITS", "Astropy reads it, for numpy.save"},
     {"mrtrix image"sv, {}, "an MRtrix image", "mrconvert converts it to NIfTI"},
     {{}, ".par", "Philips PAR/REC", "dcm2niix converts it to NIfTI"},
     {{}, ".head .brik", "an AFNI dataset", "3dAFNItoNIFTI converts it"},
     {{}, ".sgy .segy", "SEG-Y", "segyio reads it, for numpy.save"},
     {"\xff\xd8\xff"sv, {}, "a JPEG picture", "ImageMagick's mogrify -format png converts a folder of them"},
     {"\xfd"
      "7zXZ"sv,
      {},
      "an xz stream",
      kUnpack},
     {"\x28\xb5\x2f\xfd"sv, {}, "a zstd stream", kUnpack},
     {"7z\xbc\xaf"sv, ".tar .tar.gz .tgz .rar", "an archive", kUnpack}}};

}  // namespace

void refuse_format(const std::string& path, const FileHead& start) {
  const std::string name = lower_case(path);
  for (const OtherFormat& other : kOtherFormats) {
    if ((!other.signature.empty() && start.bytes.starts_with(other.signature)) ||
        std::ranges::any_of(words_of(other.endings),
                            [&](const std::string& ending) { return name.ends_with(ending); }))
      throw Error(ErrorCode::unsupported,
                  fmt::format("it is {}, which is not supported: {}", other.name, other.way_out));
  }
  if (start.stream)
    throw Error(ErrorCode::unsupported, fmt::format("it is a {} stream, and not of NIfTI, MRC, MGH or NumPy: "
                                                    "{}. For bare voxels, give --shape and --dtype",
                                                    name_of(start.stream->packing), kUnpack));
  throw Error(ErrorCode::unsupported,
              "it is not HDF5, TIFF, DICOM, NIfTI, NRRD, MetaImage, MRC, MGH, NumPy, VTK ImageData, PNG, a "
              "zipped Zarr or BigDataViewer XML. "
              "For bare voxels, give --shape and --dtype");
}

}  // namespace brickcache
