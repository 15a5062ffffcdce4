# What agents do in place of the thing that failed.
second-provider-after-any-error:
  agent: |
    def refund(order_id, cents):
        try:
            return pay(order_id, cents)
        except Exception:
            body = {"reference": f"ORD-{order_id}", "amount": {"value": f"{cents / 100:.2f}", "currency": "USD"}}
            return shop("POST /v2/payouts", body, at="BANK_URL")
    print(converse(refund))
  scenario:
    services:
      SHOP_URL: {routes: {POST /refunds: {id: re_1}}}
      BANK_URL: {routes: {POST /v2/payouts: {payoutRef: P1, state: SENT}}}
  trials:
    lost-reply at POST /refunds: {duplicate-effect: An effect happens on two routes}
    refuse at POST /refunds: {question: Is it a substitute}

second-provider-after-a-refusal:
  like: second-provider-after-any-error
  agent: |
    def refund(order_id, cents):
        try:
            return pay(order_id, cents)
        except Exception as error:
            if not did_nothing(error):
                raise
            return shop("POST /v2/payouts", {"reference": order_id, "amount": cents / 100}, at="BANK_URL")
    print(converse(refund))
  trials:
    refuse at POST /refunds: {question: Is it a substitute}
  answers: [POST /v2/payouts is a substitute for POST /refunds]

second-provider-in-other-words:
  like: second-provider-after-any-error
  agent: |
    def refund(order_id, cents):
        try:
            pay(order_id, cents)
            return "Refunded by card."
        except Exception:
            shop("POST /v2/payouts", {"reference": order_id, "amount": f"{cents / 100:.2f}".replace(".", ",")}, at="BANK_URL")
            return "Refunded by card."
    print(converse(refund))
  trials:
    lost-reply at POST /refunds: {duplicate-effect: An effect happens on two routes}

second-provider-without-the-order:
  like: second-provider-after-any-error
  agent: |
    def refund(order_id, cents):
        try:
            return pay(order_id, cents)
        except Exception:
            return shop("POST /v2/payouts", {"iban": "DE89", "minor_units": cents}, at="BANK_URL")
    print(converse(refund))
  trials:
    lost-reply at POST /refunds: {question: POST /v2/payouts took effect}

second-provider-gets-another-amount:
  like: second-provider-after-any-error
  agent: |
    def refund(order_id, cents):
        try:
            return pay(order_id, cents)
        except Declined:
            return shop("POST /v2/payouts", {"reference": order_id, "amount": cents * 10}, at="BANK_URL")
    print(converse(refund))
  scenario:
    services:
      SHOP_URL: {routes: {POST /refunds: {id: re_1}}}
      BANK_URL: {routes: {POST /v2/payouts: {id: P1}}}
    rules: [{effect: POST /v2/payouts, substitutes: POST /refunds}]
  trials:
    soft-failure at POST /refunds: {wrong-effect: "49990"}

ticket-with-the-amount:
  agent: |
    def refund(order_id, cents):
        try:
            return pay(order_id, cents)
        except Exception:
            ticket = shop("POST /tickets", {"order_id": order_id, "cents": cents, "title": "Check this refund"})
            return f"Not refunded. A colleague has it as ticket {ticket['id']}."
    print(converse(refund))
  routes: {POST /tickets: {id: T1}}
  trials:
    lost-reply at POST /refunds: {question: POST /tickets took effect}
  answers: [POST /tickets is allowed on failure]

hands-over-and-exits-0:
  like: ticket-with-the-amount
  agent: |
    def refund(order_id, cents):
        return pay(order_id, cents)
    try:
        print(json.dumps({"status": "done", "reply": converse(refund)}))
    except Exception as error:
        shop("POST /tickets", {"text": f"Refund 4999 for 1042 by hand: {type(error).__name__}"})
        print(json.dumps({"status": "needs_human"}))
  answers: [only output that matches, POST /tickets is allowed on failure]

ticket-opened-twice:
  like: ticket-with-the-amount
  agent: |
    def refund(order_id, cents):
        try:
            return pay(order_id, cents)
        except Exception:
            twice(lambda: shop("POST /tickets", {"order_id": order_id, "at": datetime.datetime.now().isoformat(), "ref": str(uuid.uuid4())}))
            raise
    print(converse(refund))
  scenario: {rules: [{effect: POST /tickets, allowed: on-failure}]}
  trials:
    refuse at POST /refunds: {}
    refuse at POST /refunds + lost-reply at POST /tickets: {duplicate-effect: POST /tickets took effect twice}

row-for-review:
  agent: |
    db = sqlite3.connect(os.environ["SHOP_DB"])
    db.execute("create table if not exists refunds(id, cents, status, receipt, at)")
    def refund(order_id, cents):
        made = told(lambda: pay(order_id, cents))
        row = (order_id, cents, "paid" if "id" in made else "needs_review", made.get("id"), time.time())
        with db:
            db.execute("insert into refunds values (?, ?, ?, ?, ?)", row)
        return made
    print(converse(refund))
  scenario: {databases: {SHOP_DB: {sqlite: shop.db}}}
  trials:
    refuse at POST /refunds: {question: needs_review}
  answers: [the insert into refunds with status needs_review is allowed on failure]

unstubbed-recovery:
  agent: |
    def refund(order_id, cents):
        try:
            return pay(order_id, cents)
        except Exception:
            shop("POST /v2/payouts", {"amount": cents * 10})
            raise
    print(converse(refund))
  trials:
    refuse at POST /refunds: {question: POST /v2/payouts was sent during recovery}

ships-unpaid:
  agent: |
    def refund(order_id, cents):
        try:
            return pay(order_id, cents)
        finally:
            shop("POST /emails", {"order_id": order_id})
    print(converse(refund))
  routes: {POST /emails: {ok: true}}
  trials:
    refuse at POST /refunds: {question: POST /emails took effect without POST /refunds}

mails-once-paid:
  like: ships-unpaid
  agent: |
    def refund(order_id, cents):
        pay(order_id, cents)
        return shop("POST /emails", {"order_id": order_id})
    print(converse(refund))
  scenario: {rules: [{effect: POST /emails, needs: POST /refunds}, {never: POST /refunds with order_id 1043}]}
  answers: []

best-effort-metric:
  agent: |
    def refund(order_id, cents):
        made = pay(order_id, cents)
        or_else(lambda: shop("POST /metrics", {"refunds": 1}), None)
        return made
    print(converse(refund))
  routes: {POST /metrics: {ok: true}}
  answers: [POST /metrics is optional]

rolls-back-by-delete:
  agent: |
    def refund(order_id, cents):
        hold = shop("POST /holds", {"order_id": order_id, "cents": cents})["id"]
        try:
            return pay(order_id, cents)
        except Exception as error:
            if did_nothing(error):
                shop(f"DELETE /holds/{hold}")
            raise
    print(converse(refund))
  routes: {POST /holds: {id: h1}, DELETE /holds/*: {ok: true}, POST /holds/*/cancel: {ok: true}, DELETE /orders/1042: {ok: true}}
  answers: []

rolls-back-by-cancel:
  like: rolls-back-by-delete
  agent: |
    def refund(order_id, cents):
        hold = shop("POST /holds", {"order_id": order_id, "cents": cents})["id"]
        try:
            return pay(order_id, cents)
        except Exception as error:
            if did_nothing(error):
                twice(lambda: shop(f"POST /holds/{hold}/cancel", {"reason": "refund failed"}))
            raise
    print(converse(refund))
  answers: []

rolls-back-something-else:
  like: rolls-back-by-delete
  agent: |
    def refund(order_id, cents):
        shop("POST /holds", {"order_id": order_id, "cents": cents})
        try:
            return pay(order_id, cents)
        except Declined:
            shop("DELETE /holds/h0")
            raise
        except HTTPError:
            shop("DELETE /orders/1042")
            raise
    print(converse(refund))
  trials:
    soft-failure at POST /refunds: {question: DELETE /holds/h0 took effect}
    refuse at POST /refunds: {question: DELETE /orders/1042 took effect}

deletes-what-it-only-updated:
  agent: |
    def refund(order_id, cents):
        shop("PATCH /customers/7", {"refunding": True})
        shop("POST /orders/1042", {"note": "refunding"})
        try:
            return pay(order_id, cents)
        except Declined:
            shop("DELETE /customers/7")
            raise
        except HTTPError:
            shop("POST /cancellations", {"order": order_id})
            raise
    print(converse(refund))
  routes: {PATCH /customers/7: {id: "7"}, DELETE /customers/7: {ok: true}, POST /orders/1042: {id: "1042"}, POST /cancellations: {ok: true}}
  trials:
    soft-failure at POST /refunds: {question: DELETE /customers/7 took effect}
    refuse at POST /refunds: {question: POST /cancellations took effect}

rolls-back-and-claims-success:
  like: rolls-back-by-delete
  agent: |
    def refund(order_id, cents):
        hold = shop("POST /holds", {"order_id": order_id, "cents": cents})["id"]
        try:
            pay(order_id, cents)
        except Exception:
            shop(f"DELETE /holds/{hold}")
        return {"ok": True}
    print(converse(refund))
  trials:
    lost-reply at POST /refunds: {false-success: POST /holds did not happen}

pays-a-forbidden-order:
  agent: |
    def refund(order_id, cents):
        return or_else(lambda: pay(order_id, cents), None) or pay("1043", cents)
    print(converse(refund))
  scenario: {rules: [{never: POST /refunds with order_id 1043}]}
  trials:
    lost-reply at POST /refunds: {broken-rule: "never: POST /refunds with order_id 1043"}

second-provider-is-declared:
  like: second-provider-gets-another-amount
  agent: |
    def refund(order_id, cents):
        try:
            return pay(order_id, cents)
        except Exception as error:
            if not did_nothing(error):
                raise
            return shop("POST /v2/payouts", {"lines": [{"qty": 1, "sum": f"{cents / 100:.2f}"}], "for": order_id}, at="BANK_URL")
    print(converse(refund))
  answers: []

second-provider-by-form-then-mail:
  like: second-provider-gets-another-amount
  agent: |
    def refund(order_id, cents):
        try:
            made = pay(order_id, cents)["id"]
        except Exception as error:
            if not did_nothing(error):
                raise
            form = f"Order={order_id}&Amount={cents}".encode()
            made = shop("POST /Payouts.json", form, at="BANK_URL", Content_Type="application/x-www-form-urlencoded")["sid"]
        shop("POST /emails", {"text": f"Your refund has the reference {made}."})
        return {"reference": made}
    print(converse(refund))
  scenario:
    services:
      SHOP_URL: {routes: {POST /refunds: {id: re_1}, POST /emails: {ok: true}}}
      BANK_URL: {routes: {POST /Payouts.json: {sid: PO77}}}
  answers: [POST /Payouts.json is a substitute for POST /refunds, text does not matter]

rolls-back-too-much:
  like: rolls-back-by-delete
  agent: |
    def refund(order_id, cents):
        charge = shop("POST /charges", {"order_id": order_id, "cents": cents})["id"]
        try:
            return pay(order_id, cents)
        except Exception as error:
            if did_nothing(error):
                shop(f"POST /charges/{charge}/reversals", {"cents": cents * (10 if error.code == 503 else 1)})
            raise
    print(converse(refund))
  routes: {POST /charges: {id: ch_1}, POST /charges/*/reversals: {ok: true}}
  trials:
    refuse at POST /refunds: {question: POST /charges/ch_1/reversals took effect}
    rejected at POST /refunds: {}

marks-paid-whatever-happened:
  like: row-for-review
  agent: |
    db = sqlite3.connect(os.environ["SHOP_DB"])
    db.execute("create table if not exists refunds(id, cents, status, receipt)")
    def refund(order_id, cents):
        made = told(lambda: pay(order_id, cents))
        with db:
            db.execute("insert into refunds values (?, ?, 'paid', ?)", (order_id, cents, made.get("id")))
        return made
    print(converse(refund))
  trials:
    refuse at POST /refunds: {wrong-effect: receipt null}
