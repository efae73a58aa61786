site_name: capskit
site_description: Capsule networks for PyTorch
site_dir: build/site
use_directory_urls: false # so that the built pages also open straight from the disk
theme:
  name: readthedocs
  highlightjs: false # it would be fetched from another site
extra_css: [style.css]
exclude_docs: "*.py"
hooks: [docs/generate.py]
markdown_extensions: [tables, fenced_code, toc]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            members: false
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            docstring_section_style: list
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - tutorial.md
  - How to:
      - classify-images.md
      - objects.md
      - segmentation.md
      - signals.md
      - recordings.md
      - tables.md
      - autoencoders.md
      - evaluation.md
      - compare.md
      - library.md
      - extending.md
      - deploy.md
  - Ideas:
      - capsules.md
      - routings.md
      - matrix-capsules.md
      - kernels.md
  - Measurements:
      - results.md
      - experiments.md
  - Reference:
      - commands.md
      - settings.md
      - api.md
      - own-data.md
      - annotations.md
      - runs.md
      - report.md
      - platforms.md
      - architecture.md
