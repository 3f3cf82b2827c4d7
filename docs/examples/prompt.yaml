# For the messages in recipes/samples/classifier. The model is a tiny one that runs anywhere; --llm-model names another.
task: classification
model: HuggingFaceTB/SmolLM2-135M-Instruct
max_tokens: 32
guidelines: |
  The texts are messages to an online shop. Label each by what the customer wants most.
  Money for a returned item is a refund, not a payment.
labels:
  refund: Returning an item, or getting money back.
  delivery: Where an order is, and when or how it arrives.
  account: Signing in, personal details, settings and newsletters.
  payment: Ways to pay, charges and invoices.
  product_question: What a product is or does.
  praise: Thanks or a compliment, with no request.
examples:
  - text: My box has sat at the depot since Monday.
    label: delivery
  - text: Is this jacket waterproof?
    label: product_question
  - text: These boots pinch, so I would like my money back.
    label: refund
