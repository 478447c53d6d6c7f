name: napari-vbseg
display_name: VBSeg
visibility: public
icon: napari_vbseg.plugin:icon.svg
categories: ["Segmentation", "Image Processing", "Measurement", "Annotation", "IO"]
contributions:
  commands:
    - id: napari-vbseg.guide
      title: Start here
      python_name: napari_vbseg.plugin.widgets.guide:Guide
    - id: napari-vbseg.segment
      title: Restore and segment
      python_name: napari_vbseg.plugin.widgets.segment:SegmentWidget
    - id: napari-vbseg.deconvolve
      title: Deconvolve
      python_name: napari_vbseg.plugin.widgets.deconvolve:DeconvolveWidget
    - id: napari-vbseg.denoise
      title: Denoise (Poisson)
      python_name: napari_vbseg.plugin.widgets.denoise:DenoiseWidget
    - id: napari-vbseg.unmix
      title: Unmix
      python_name: napari_vbseg.plugin.widgets.unmix:UnmixWidget
    - id: napari-vbseg.make_psf
      title: Make PSF
      python_name: napari_vbseg.plugin.widgets.psf:PsfWidget
    - id: napari-vbseg.measure
      title: Measure
      python_name: napari_vbseg.plugin.widgets.measure:MeasureWidget
    - id: napari-vbseg.reconstruct
      title: Reconstruct CT scan
      python_name: napari_vbseg.plugin.widgets.reconstruct:ReconstructWidget
    - id: napari-vbseg.import_ct
      title: Import CT volume
      python_name: napari_vbseg.plugin.widgets.ct_import:ImportWidget
    - id: napari-vbseg.open_work
      title: Open work…
      python_name: napari_vbseg.plugin.saving.commands:ask_to_open
    - id: napari-vbseg.save_work
      title: Save work…
      python_name: napari_vbseg.plugin.saving.commands:ask_to_save
    - id: napari-vbseg.read
      title: Open microscopy and CT images
      python_name: napari_vbseg.plugin.reader:get_reader
    - id: napari-vbseg.write_ome_tiff
      title: Save as OME-TIFF
      python_name: napari_vbseg.plugin.writer:write_ome_tiff
    - id: napari-vbseg.write_ome_zarr
      title: Save as OME-Zarr
      python_name: napari_vbseg.plugin.writer:write_ome_zarr
    - id: napari-vbseg.few_photons
      title: Few photons
      python_name: napari_vbseg.plugin.samples:few_photons
    - id: napari-vbseg.three_dyes
      title: Three dyes in eight channels
      python_name: napari_vbseg.plugin.samples:three_dyes
    - id: napari-vbseg.box_blur
      title: Two classes under a box blur
      python_name: napari_vbseg.plugin.samples:box_blur
    - id: napari-vbseg.porous_ct
      title: Porous part, simulated CT
      python_name: napari_vbseg.plugin.samples:porous_ct
    - id: napari-vbseg.cell
      title: Cell, real micrograph
      python_name: napari_vbseg.plugin.samples:cell
    - id: napari-vbseg.two_channels
      title: Nuclei and cytoplasm, real micrograph
      python_name: napari_vbseg.plugin.samples:two_channels
    - id: napari-vbseg.stained_tissue
      title: Stained glands, real micrograph
      python_name: napari_vbseg.plugin.samples:stained_tissue
    - id: napari-vbseg.bright_and_dim
      title: Bright and dim cells
      python_name: napari_vbseg.plugin.samples:bright_and_dim
    - id: napari-vbseg.cylinder
      title: Porous cylinder in air
      python_name: napari_vbseg.plugin.samples:cylinder
    - id: napari-vbseg.deep_stack
      title: Deep confocal stack
      python_name: napari_vbseg.plugin.samples:deep_stack
    - id: napari-vbseg.few_views
      title: Sinogram of a plate
      python_name: napari_vbseg.plugin.samples:few_views
  widgets:
    - command: napari-vbseg.guide
      display_name: Start here
    - command: napari-vbseg.segment
      display_name: Restore and segment
    - command: napari-vbseg.deconvolve
      display_name: Deconvolve
    - command: napari-vbseg.denoise
      display_name: Denoise (Poisson)
    - command: napari-vbseg.unmix
      display_name: Unmix
    - command: napari-vbseg.make_psf
      display_name: Make PSF
    - command: napari-vbseg.measure
      display_name: Measure
    - command: napari-vbseg.reconstruct
      display_name: Reconstruct CT scan
    - command: napari-vbseg.import_ct
      display_name: Import CT volume
  readers:
    - command: napari-vbseg.read
      filename_patterns: ["*.ome.tif", "*.ome.tiff", "*.ome.btf", "*.companion.ome", "*.zarr",
        "*.czi", "*.nd2", "*.lif", "*.dcm", "*.nii", "*.nii.gz", "*.mrc", "*.mrcs", "*.vgi", "*.mhd", "*.nhdr"]
      accepts_directories: true
  writers:
    - command: napari-vbseg.write_ome_tiff
      display_name: OME-TIFF
      layer_types: ["image*", "labels*"]
      filename_extensions: [".ome.tif", ".ome.tiff"]
    - command: napari-vbseg.write_ome_zarr
      display_name: OME-Zarr
      layer_types: ["image*", "labels*"]
      filename_extensions: [".ome.zarr"]
  menus:
    napari/file/io_utilities:
      - command: napari-vbseg.open_work
      - command: napari-vbseg.save_work
    napari/layers/filter:
      - command: napari-vbseg.deconvolve
      - command: napari-vbseg.denoise
      - command: napari-vbseg.unmix
    napari/layers/measure:
      - command: napari-vbseg.measure
    napari/layers/segment:
      - command: napari-vbseg.segment
      - command: napari-vbseg.reconstruct
  sample_data:
    - key: two_channels
      command: napari-vbseg.two_channels
      display_name: Nuclei and cytoplasm (real, BBBC022)
    - key: stained_tissue
      command: napari-vbseg.stained_tissue
      display_name: Stained glands (real, colour)
    - key: cell
      command: napari-vbseg.cell
      display_name: Cell (real micrograph)
    - key: box_blur
      command: napari-vbseg.box_blur
      display_name: Two classes under a box blur (simulated)
    - key: porous_ct
      command: napari-vbseg.porous_ct
      display_name: Porous part (simulated CT, 3-D)
    - key: few_photons
      command: napari-vbseg.few_photons
      display_name: Few photons (simulated counts)
    - key: three_dyes
      command: napari-vbseg.three_dyes
      display_name: Three dyes in eight channels (simulated)
    - key: bright_and_dim
      command: napari-vbseg.bright_and_dim
      display_name: Bright and dim cells (simulated)
    - key: cylinder
      command: napari-vbseg.cylinder
      display_name: Porous cylinder in air (simulated CT, 3-D)
    - key: deep_stack
      command: napari-vbseg.deep_stack
      display_name: Deep confocal stack (simulated, 3-D)
    - key: few_views
      command: napari-vbseg.few_views
      display_name: Sinogram of a plate, 24 views (simulated CT)
