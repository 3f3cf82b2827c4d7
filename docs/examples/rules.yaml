# For the messages in recipes/samples/classifier.
task: classification
rules:
  - label: refund
    keywords: [money back, send it back, give it back]
    patterns: ['(?i)\b(refund|return|reimburs)']
  - label: delivery
    keywords: [parcel, package, courier, driver, tracking, shipping, dispatch, customs]
    patterns: ['(?i)\bdeliver']
  - label: account
    keywords: [account, password, login, log in, sign in, username, profile, newsletters]
  - label: payment
    keywords: [pay, paid, payment, card, charged, invoice, checkout, PayPal]
  - label: praise
    keywords: [thank you, thanks, fantastic, great, excellent, brilliant, lovely, love]
  - name: question about a product
    label: product_question
    patterns: ['(?i)^(is|does|are|which|how (many|big|heavy))\b(?!.*\b(my|order)\b)']
