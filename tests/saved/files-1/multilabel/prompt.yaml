{task: multilabel, model: tiny, labels: [good, bad], examples: [{text: Won, labels: [good]}]}
