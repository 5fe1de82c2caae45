# ./run installs all of these from the distribution.
find_package(Threads REQUIRED)
find_package(Boost 1.74 REQUIRED)
find_package(CLI11 REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(spdlog REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(tsl-robin-map REQUIRED)
find_package(FlatBuffers REQUIRED)
find_library(SZIP_LIBRARY sz REQUIRED)
find_package(BZip2 REQUIRED)
find_package(GDCM 3 REQUIRED)
find_program(FLATC flatc REQUIRED)

find_package(PkgConfig REQUIRED)
if(BRICKCACHE_HDF5_PREFIX)
  find_library(HDF5_2_LIBRARY hdf5 PATHS ${BRICKCACHE_HDF5_PREFIX}/lib NO_DEFAULT_PATH NO_CACHE REQUIRED)
  add_library(PkgConfig::hdf5 UNKNOWN IMPORTED)
  # It needs the OpenSSL beside it. An RPATH, unlike a RUNPATH, has the other libraries take that one too.
  set_target_properties(PkgConfig::hdf5 PROPERTIES
    IMPORTED_LOCATION ${HDF5_2_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${BRICKCACHE_HDF5_PREFIX}/include
    INTERFACE_LINK_OPTIONS "LINKER:--disable-new-dtags,-rpath,${BRICKCACHE_HDF5_PREFIX}/lib")
else()
  pkg_check_modules(hdf5 REQUIRED IMPORTED_TARGET hdf5-serial>=1.10.7)
endif()
pkg_check_modules(deflate REQUIRED IMPORTED_TARGET libdeflate)
pkg_check_modules(formats REQUIRED IMPORTED_TARGET
  blosc libcurl>=7.85 liblzf liblzma libtiff-4>=4.5 libturbojpeg>=2.1 libzip libzstd pugixml zlib)
pkg_check_modules(lz4 REQUIRED IMPORTED_TARGET liblz4)
pkg_check_modules(png REQUIRED IMPORTED_TARGET libpng)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
pkg_check_modules(systemd REQUIRED IMPORTED_TARGET libsystemd)
