name: napari-vbseg
display_name: VBSeg
visibility: public
categories: ["Segmentation", "Image Processing"]
contributions:
  commands:
    - id: napari-vbseg.segment
      title: Restore and segment
      python_name: napari_vbseg.plugin.segment_widget:SegmentWidget
    - id: napari-vbseg.box_blur
      title: Two classes under a box blur
      python_name: napari_vbseg.plugin.samples:box_blur
    - id: napari-vbseg.porous_ct
      title: Porous part, simulated CT
      python_name: napari_vbseg.plugin.samples:porous_ct
    - id: napari-vbseg.cell
      title: Cell, real micrograph
      python_name: napari_vbseg.plugin.samples:cell
  widgets:
    - command: napari-vbseg.segment
      display_name: Restore and segment
  menus:
    napari/layers/segment:
      - command: napari-vbseg.segment
  sample_data:
    - key: box_blur
      command: napari-vbseg.box_blur
      display_name: Two classes under a box blur
    - key: porous_ct
      command: napari-vbseg.porous_ct
      display_name: Porous part (simulated CT, 3-D)
    - key: cell
      command: napari-vbseg.cell
      display_name: Cell (real micrograph)
