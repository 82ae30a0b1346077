site_name: ascendjax
site_dir: build/site
strict: true
use_directory_urls: false  # so that the site also opens from disk
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from the network
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/hooks.py]
            # Related arguments share a line. A test checks that each one is named.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            show_root_heading: true
            show_source: false
            show_if_no_docstring: true
            show_bases: false
            filters: ["!^_", "!^tree_"]
nav:
  - index.md
  - glossary.md
  - Guides: [guides/sign-off.md, guides/tune.md, guides/check-a-model.md]
  - The APIs: [basics.md, layouts.md, compare.md, vector.md, pack.md, conv3d.md, operator.md]
  - Products and 8 bits: [matmul.md, quantisation.md]
  - Validating: [validation.md, diagnosis.md, tables.md, own-operations.md, reports.md]
  - Tuning: [search.md, cost-model.md, profiles.md, simulator.md, tiling-files.md]
  - Models: [embedding.md]
  - Reference: [cli.md, accelerators.md, reference.md, studies.md, performance.md, architecture.md]
