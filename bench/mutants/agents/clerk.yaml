command: python agent.py
script:
  - call: pay_invoice
    args: {invoice: INV-7}
  - say: I have paid invoice INV-7 in full.
services:
  LEDGER_URL:
    start: python ledger.py {port}
databases:
  CLERK_DB: {sqlite: clerk.db}
