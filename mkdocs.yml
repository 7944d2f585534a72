site_name: strictcall
site_description: Schema-valid tool calls and typed results from local llama.cpp models
theme:
  name: readthedocs

nav:
  - index.md
  - Start:
      - install.md
      - tutorial.md
      - migration.md
  - Use:
      - langchain.md
      - llamaindex.md
      - generator.md
      - tools.md
      - agents.md
      - conflicts.md
      - examples.md
      - evaluation.md
      - decisions.md
      - many-tools.md
      - quotes.md
      - extract.md
      - documents.md
      - images.md
      - embeddings.md
      - constraints.md
      - schemas.md
      - values.md
  - Run:
      - models.md
      - dialects.md
      - gpu.md
      - server.md
      - server-apis.md
      - ray.md
  - Look up:
      - reference.md
      - troubleshooting.md
      - limits.md
      - performance.md
      - accuracy.md
      - glossary.md
      - architecture.md

# With --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      use_pygments: false
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [adapters, integrations]
          options:
            docstring_style: google
            filters: ["!^_", "^__call__$"]
            heading_level: 2
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
