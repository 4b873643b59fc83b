site_name: geodiff
site_dir: build/site
strict: true
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
validation:
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warnings: false }
            heading_level: 3
            members_order: source
            separate_signature: true
            show_root_heading: true
            show_source: false
nav:
  - Start: index.md
  - concepts.md
  - gallery.md
  - Using:
      - data.md
      - models.md
      - guidance.md
      - choosing.md
      - training.md
      - long-runs.md
      - symmetry.md
  - Domains and tasks:
      - manifolds.md
      - regions.md
      - meshes.md
      - images.md
      - bridges.md
      - planning.md
  - Looking up:
      - extending.md
      - reference.md
      - limits.md
      - figures.md
      - thesis.md
