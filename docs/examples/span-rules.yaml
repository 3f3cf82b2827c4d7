# For the sentences in recipes/samples/ner.
task: ner
rules:
  - name: days
    label: DATE
    keywords: [today, tomorrow, yesterday, Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday]
    patterns: ['(?i)\b(last|next|this) (week|month|year)\b']
  - name: months
    label: DATE
    patterns:
      - '\b(\d{1,2} )?(January|February|March|April|May|June|July|August|September|October|November|December)( \d{4})?\b'
  - name: places
    label: LOC
    gazetteer: [London, Paris, Berlin, Vienna, Kyoto, Tokyo, New York, Canada, Kenya, Japan, Italy, Spain, Wales]
    case_sensitive: true
  - name: companies
    label: ORG
    gazetteer: [Microsoft, Apple, Google, Amazon, Toyota, Volkswagen, Vodafone, Walmart]
    case_sensitive: true
  - name: universities
    label: ORG
    patterns: ['\bUniversity of \p{Lu}\w+']
  - name: after a title
    label: PER
    patterns: ['\b(Mr|Mrs|Ms|Dr|Professor) ?\.? (?P<span>\p{Lu}\w+( \p{Lu}\w+)?)']
