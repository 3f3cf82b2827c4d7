task: classification
default: other
complete: 'true'
rules:
- label: good
  keywords:
  - won
  weight: 7.0
- name: losses
  label: bad
  patterns:
  - (?i)\blost
  weight: 6.0
- name: remarks
  label: other
  gazetteer:
  - said
  case_sensitive: 'true'
  weight: 10.0
