site_name: napari-vbseg
strict: true
exclude_docs: "*.py"
# The site then also opens from the disk.
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            docstring_section_style: list
            show_source: false
            show_root_toc_entry: false
nav:
  - index.md
  - Tutorials: [tutorial-objects.md, tutorial-porosity.md, choosing.md]
  - Using it: [napari.md, python.md, commands.md, varying-blur.md, unmixing.md, tomography.md, measuring.md, inspection.md]
  - Data: [files.md, saving.md, recipes.md, inputs.md, large.md]
  - Reference: [reference.md, model.md, benchmarks.md]
