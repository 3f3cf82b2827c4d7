{task: ner, model: tiny, labels: [PER, LOC], temperature: unset, max_tokens: 64, seed: 1, top_p: 0.9}
