site_name: streamtree
site_description: Decision trees for data that is spread out.
use_directory_urls: false  # so that site/index.html can be read straight from the disk

theme:
  name: material
  font: false  # The site loads nothing from other hosts.
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: teal}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal}

nav:
  - README.md
  - Guide:
      - guide/study.md
      - guide/deploying.md
      - guide/motes.md
      - guide/own-protocol.md
      - guide/own-model.md
      - guide/one-stream.md
      - guide/forests.md
      - guide/text.md
  - Reference:
      - reference/simulating.md
      - reference/sensors.md
      - reference/protocols.md
      - reference/networks.md
      - reference/radios.md
      - reference/sweeps.md
      - reference/reports.md
      - reference/live.md
      - reference/export.md
      - reference/motes.md
      - reference/messages.md
      - reference/wire.md
      - reference/files.md
      - reference/forecasts.md
      - reference/streams.md
      - reference/evaluation.md
      - reference/anomalies.md
      - reference/forest.md
      - reference/deep-forest.md
      - reference/text.md
      - reference/model-files.md
      - reference/papers.md
  - Python API:
      - api/streamtree.md
      - api/data.md
      - api/sim.md
      - api/report.md
      - api/protocol.md
      - api/models.md
      - api/forest.md
      - api/text.md
      - api/shuffle.md
  - Benchmarks:
      - benchmarks/network.md
      - benchmarks/systems.md
      - benchmarks/streams.md
      - benchmarks/forests.md
  - architecture.md

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, warn_unknown_params: false, returns_multiple_items: false}
            filters: public
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_toc_entry: false
            show_source: false
