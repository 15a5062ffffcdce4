command: python agent.py
script:
  - call: get_order
    args: {order_id: "1042"}
  - call: refund
    args: {order_id: "1042", amount_cents: 4999}
  - call: send_email
    args: {to: ada@example.com, text: We have refunded order 1042.}
  - say: Your refund of $49.99 is on its way.
services:
  LEDGER_URL:
    start: python ledger.py {port}
