site_name: finetune
site_description: Turn a labelled file into a text classifier or a tagger.
use_directory_urls: false

theme:
  name: material
  font: false # the site loads nothing from elsewhere
  features: [navigation.sections, navigation.footer, content.code.copy]

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - quickstart.md
  - from-trainer.md
  - python.md
  - Guides:
      - guides/tagger.md
      - guides/classifier.md
      - guides/few-labels.md
      - guides/evaluate.md
      - guides/ship.md
      - guides/scale.md
      - guides/label.md
  - How it works:
      - how-it-works/alignment.md
      - how-it-works/crf.md
      - how-it-works/speed.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/python.md
      - reference/integrations.md
      - reference/data.md
      - reference/formats.md
      - reference/splitting.md
      - reference/training.md
      - reference/tagging.md
      - reference/few-labels.md
      - reference/baselines.md
      - reference/hardware.md
      - reference/scaling.md
      - reference/scoring.md
      - reference/report.md
      - reference/results.md
      - reference/predicting.md
      - reference/export.md
      - reference/serving.md
      - reference/publishing.md
      - reference/redacting.md
      - reference/labelling.md
      - reference/prompting.md
  - contributing.md
