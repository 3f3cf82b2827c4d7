{task: classification, model: tiny, labels: {good: A win., bad: A loss.}, guidelines: Be fair.}
