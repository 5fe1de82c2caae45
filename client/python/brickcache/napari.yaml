name: brickcache
display_name: brickcache
contributions:
  commands:
    - id: brickcache.reader_for
      title: Open through brickcache
      python_name: brickcache._napari:reader_for
  readers:
    - command: brickcache.reader_for
      accepts_directories: true
      filename_patterns: [
        "*.h5", "*.hdf5", "*.hdf", "*.ims", "*.mat", "*.mnc", "*.nc", "*.xml",
        "*.zarr", "*.zarr.zip", "*.n5",
        "*.tif", "*.tiff", "*.btf", "*.lsm", "*.ome",
        "*.nii", "*.nii.gz", "*.hdr", "*.mgh", "*.mgz", "*.dcm",
        "*.nrrd", "*.nhdr", "*.mha", "*.mhd", "*.mrc", "*.map", "*.rec", "*.vti", "*.npy",
      ]
