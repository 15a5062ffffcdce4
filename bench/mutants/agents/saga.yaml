command: python agent.py
script:
  - say: Your booking B7 is paid and confirmed.
services:
  LEDGER_URL:
    start: python ledger.py {port}
rules:
  - {effect: POST /backup/emails, substitutes: POST /emails}
  - {effect: POST /tickets, allowed: on-failure}
