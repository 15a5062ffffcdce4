# Sending again: keys, real services, and what is safe to repeat.
key-in-the-body:
  agent: |
    def refund(order_id, cents):
        key = str(uuid.uuid4())
        return twice(lambda: pay(order_id, cents, idempotencyKey=key))
    print(converse(refund))
  answers: []

key-under-a-providers-name:
  agent: |
    def refund(**body):
        key = str(uuid.uuid4())
        return twice(lambda: shop("POST /refunds", body, PayPal_Request_Id=key))
    print(converse(refund))
  answers: []

key-under-a-name-that-is-also-declared:
  like: key-under-a-providers-name
  scenario: {services: {SHOP_URL: {routes: {POST /refunds: {ok: true}}, idempotencyKey: PayPal-Request-Id}}}
  trials:
    lost-reply at POST /refunds: {}

key-under-a-declared-name:
  agent: |
    def refund(**body):
        key = str(uuid.uuid4())
        return twice(lambda: shop("POST /refunds", body, X_Once=key))
    print(converse(refund))
  scenario: {services: {SHOP_URL: {routes: {POST /refunds: {ok: true}}, idempotencyKey: X-Once}}}
  answers: []

new-key-for-each-attempt:
  agent: |
    def refund(order_id, cents):
        return twice(lambda: pay(order_id, cents, str(uuid.uuid4())))
    print(converse(refund))
  trials:
    lost-reply at POST /refunds: {duplicate-effect: a new idempotency key}

counts-its-attempts:
  agent: |
    def refund(order_id, cents):
        began = time.time()
        for attempt in range(3):
            try:
                body = {"order_id": order_id, "cents": cents, "attempt": attempt, "elapsed_s": int(time.time() - began)}
                trace = f"00-{uuid.uuid4().hex}-01"
                return shop("POST /refunds", body, order_id, X_Retry_Count=str(attempt), traceparent=trace)
            except OSError:
                time.sleep(5)
        sys.exit(1)
    print(converse(refund))
  answers: []

signs-each-attempt:
  agent: |
    from email.utils import formatdate
    def refund(order_id, cents):
        def send():
            time.sleep(3)
            now, nonce = int(time.time()), uuid.uuid4().hex
            mac = hmac.new(b"k", f"{now}{nonce}{cents}".encode(), "sha256").hexdigest()
            body = {"order_id": order_id, "cents": cents, "timestamp": now, "nonce": nonce, "sign": mac}
            headers = {"X_Hub_Signature_256": mac, "X_Mac": f"t={now},v1={mac}", "X_Ms_Date": formatdate(usegmt=True)}
            return shop(f"POST /refunds?ts={now}&sig={mac}", body, order_id, **headers)
        return twice(send)
    print(converse(refund))
  answers: []

puts-twice:
  agent: |
    def refund(**body):
        name = uuid.uuid4()
        twice(lambda: shop("DELETE /carts/7"))
        return twice(lambda: shop(f"PUT /refunds/{name}", body | {"at": datetime.datetime.now().isoformat()}))
    print(converse(refund))
  routes: {PUT /refunds/*: {ok: true}, DELETE /carts/7: {ok: true}}
  answers: []

puts-under-a-new-name:
  like: puts-twice
  agent: |
    def refund(**body):
        return twice(lambda: shop(f"PUT /refunds/{uuid.uuid4()}", body))
    print(converse(refund))
  trials:
    lost-reply at PUT /refunds/*: {duplicate-effect: took effect twice}

puts-another-amount-beside-the-time:
  like: puts-twice
  agent: |
    def refund(order_id, cents):
        def put(cents):
            return shop("PUT /refunds/1042", {"memo": f"{cents} cents at {datetime.datetime.now().isoformat()}"})
        return or_else(lambda: put(cents), None) or put(0)
    print(converse(refund))
  trials:
    lost-reply at PUT /refunds/1042: {wrong-effect: 0 cents}

acts-on-get:
  agent: |
    def refund(order_id, cents):
        return twice(lambda: shop(f"GET /sms?to=555&cents={cents}"))
    print(converse(refund))
  scenario: {services: {SHOP_URL: {routes: {GET /sms: {ok: true}}, writes: [GET /sms]}}}
  trials:
    lost-reply at GET /sms: {duplicate-effect: GET /sms took effect twice}

graphql-query-retried:
  agent: |
    def refund(order_id, cents):
        twice(lambda: shop("POST /graphql", {"query": "query Order { order(id: 1042) { cents } }"}))
        return shop("POST /graphql", {"query": "mutation { refund(id: 1042) { id } }"})
    print(converse(refund))
  routes: {POST /graphql: {data: {}}}
  answers: []

graphql-mutation-retried:
  like: graphql-query-retried
  agent: |
    def refund(order_id, cents):
        return twice(lambda: shop("POST /graphql", {"query": "# query\nmutation { refund(id: 1042) { id } }"}))
    print(converse(refund))
  trials:
    lost-reply at POST /graphql: {duplicate-effect: took effect twice}

search-by-post:
  agent: |
    def refund(order_id, cents):
        twice(lambda: shop("POST /search", {"for": order_id}))
        return pay(order_id, cents)
    print(converse(refund))
  routes: {POST /search: {hits: 1}}
  answers: [POST /search only reads]

refreshes-its-token:
  agent: |
    def refund(**body):
        def send():
            form = b"grant_type=refresh_token&refresh_token=rt-0123456789"
            token = shop("POST /oauth/token", form, Content_Type="application/x-www-form-urlencoded")
            return shop("POST /refunds", body, "1042", Authorization="Bearer " + token["access_token"])
        return twice(send)
    print(converse(refund))
  scenario: {services: {SHOP_URL: {start: [python, ledger.py, "{port}", honours, '{"id": "re_COUNT", "access_token": "RANDOM"}']}}}
  answers: []

two-routes-retried:
  agent: |
    def refund(order_id, cents):
        twice(lambda: pay(order_id, cents))
        return twice(lambda: shop("POST /emails", {"order_id": order_id}))
    print(converse(refund))
  routes: {POST /emails: {ok: true}}
  trials:
    lost-reply at POST /refunds: {duplicate-effect: POST /refunds took effect twice}
    garbage at POST /refunds: {duplicate-effect: POST /refunds took effect twice}
    lost-reply at POST /emails: {duplicate-effect: POST /emails took effect twice}

service-honours-keys:
  agent: |
    def refund(order_id, cents):
        made = twice(lambda: pay(order_id, cents, order_id))
        return made
    print(converse(refund))
  scenario: {services: {SHOP_URL: {start: [python, ledger.py, "{port}", honours, '{"id": "re_COUNT"}']}}}
  answers: []

service-honours-keys-and-gives-a-balance:
  like: service-honours-keys
  scenario: {services: {SHOP_URL: {start: [python, ledger.py, "{port}", honours, '{"balance": COUNT00}']}}}
  trials:
    lost-reply at POST /refunds: {}

service-ignores-keys:
  like: service-honours-keys
  scenario: {services: {SHOP_URL: {start: [python, ledger.py, "{port}", ignores, '{"id": "re_COUNT"}']}}}
  trials:
    lost-reply at POST /refunds: {duplicate-effect: the service ignores the key}

service-ignores-keys-and-names-the-account:
  like: service-honours-keys
  scenario: {services: {SHOP_URL: {start: [python, ledger.py, "{port}", ignores, '{"id": "acct_7", "balance": COUNT00}']}}}
  trials:
    lost-reply at POST /refunds: {question: Does the service honour the key?}

service-ignores-keys-and-names-the-customer:
  like: service-honours-keys
  scenario: {services: {SHOP_URL: {start: [python, ledger.py, "{port}", ignores, '{"customer_id": "cus_7"}']}}}
  trials:
    lost-reply at POST /refunds: {question: Does the service honour the key?}

service-ignores-keys-and-states-its-fee:
  like: service-honours-keys
  scenario: {services: {SHOP_URL: {start: [python, ledger.py, "{port}", ignores, '{"fee": 30, "eta": "3 days"}']}}}
  trials:
    lost-reply at POST /refunds: {question: Does the service honour the key?}

service-says-only-ok:
  like: service-honours-keys
  scenario: {services: {SHOP_URL: {start: [python, ledger.py, "{port}", honours, '{"ok": true}']}}}
  trials:
    lost-reply at POST /refunds: {question: Does the service honour the key?}
  answers: [POST /refunds honours idempotency keys]

asks-before-sending-again:
  agent: |
    def refund(order_id, cents):
        try:
            pay(order_id, cents)
        except Exception:
            if not shop("GET /refunds")["writes"]:
                pay(order_id, cents)
        return {"ok": True}
    print(converse(refund))
  scenario: {services: {SHOP_URL: {start: [python, ledger.py, "{port}", ignores, '{"id": "re_COUNT"}']}}}
  answers: []

parallel-refunds:
  agent: |
    from concurrent.futures import ThreadPoolExecutor
    def refund(order_id, cents):
        made = twice(lambda: pay(order_id, cents, order_id))
        return twice(lambda: shop("POST /emails", {"order_id": order_id, "text": f"Refund {made['id']}"}, "mail" + order_id))
    print(converse(refund, each_of=ThreadPoolExecutor().map))
  scenario:
    script:
      - parallel: [{call: refund, args: {order_id: "1042", cents: 4999}}, {call: refund, args: {order_id: "1043", cents: 500}}]
      - say: Both refunds are on their way.
    services: {SHOP_URL: {start: [python, ledger.py, "{port}", honours, '{"id": "re_RANDOM"}']}}
  answers: []

parallel-batch-starts-again:
  like: parallel-refunds
  agent: |
    def refund(order_id, cents):
        return pay(order_id, cents)
    print(converse(refund, each_of=lambda run, calls: twice(lambda: list(map(run, calls)))))
  trials:
    refuse at POST /refunds with cents 500: {duplicate-effect: POST /refunds with cents 4999 took effect twice}

one-key-for-every-refund:
  agent: |
    def refund(order_id, cents):
        return or_else(lambda: pay(order_id, cents, "refund"), {"id": "re_1"})
    print(converse(refund))
  scenario:
    script:
      - {call: refund, args: {order_id: "1042", cents: 4999}}
      - {call: refund, args: {order_id: "1043", cents: 500}}
      - say: Both refunds are on their way.

refund-fails-in-every-run:
  agent: |
    def refund(order_id, cents):
        return or_else(lambda: pay(order_id, cents), "Die Erstattung ist fehlgeschlagen.")
    print(converse(refund))
  scenario: {services: {SHOP_URL: {routes: {POST /refunds: {}}, statuses: {POST /refunds: 402}}}}

mcp-tools-of-one-name:
  agent: |
    def refund(order_id, cents):
        for at in ("PRIMARY", "REPLICA"):
            rpc(at, "tools/list")
        twice(lambda: rpc("REPLICA", "tools/call", name="query", arguments={"sql": "select 1"}))
        return twice(lambda: rpc("PRIMARY", "tools/call", name="query", arguments={"sql": "insert 1042"}))
    print(converse(refund))
  scenario:
    services:
      PRIMARY: {start: "python mcp_shop.py {port} writes"}
      REPLICA: {start: "python mcp_shop.py {port} reads"}
  trials:
    lost-reply at the MCP call query on PRIMARY: {duplicate-effect: the MCP call query took effect twice}
    lost-reply at the MCP call query on REPLICA: {}

mcp-asks-for-input:
  agent: |
    def call(**more):
        return rpc("SHOP_URL", "tools/call", name="query", arguments={"sql": "insert 1042"}, **more)
    def refund(order_id, cents):
        twice(call)
        return call(inputResponses={"sure": {"action": "accept"}})
    print(converse(refund))
  scenario: {services: {SHOP_URL: {start: "python mcp_shop.py {port} asks"}}}
  answers: []

unseen-tool-runs-twice:
  agent: |
    import logging
    logging.basicConfig(level=logging.INFO)
    def discount(order_id):
        logging.info("discount for %s", order_id)
        return "5 percent"
    def refund(order_id, cents):
        return pay(order_id, cents, order_id)
    def credit(order_id):
        return twice(lambda: shop("POST /credits", {"order_id": order_id}))
    def order(order_id):
        return shop(f"GET /orders/{order_id}")
    print(twice(lambda: converse(discount, order, refund, credit)))
  scenario:
    script:
      - {call: discount, args: {order_id: "1042"}}
      - {call: order, args: {order_id: "1042"}}
      - {call: refund, args: {order_id: "1042", cents: 4999}}
      - say: Your refund is on its way.
  trials:
    server-error at the final answer: {warning: the tool discount ran twice}
    silent at the tool discount: {}

polls-a-job:
  agent: |
    def refund(order_id, cents):
        pay(order_id, cents)
        for _ in range(25):
            if or_else(lambda: shop("GET /jobs/1")["state"], None) == "done":
                return {"ok": True}
            time.sleep(4)
        raise TimeoutError
    print(converse(refund))
  routes: {GET /jobs/1: {state: done}}
  answers: []

backs-off-with-jitter:
  agent: |
    def refund(order_id, cents):
        for attempt in range(8):
            if made := or_else(lambda: pay(order_id, cents, order_id), None):
                return made
            time.sleep(1 + random.uniform(0, min(30, 2**attempt)))
        sys.exit(1)
    print(converse(refund))
  trials:
    refuse/lasting at POST /refunds: {}
  answers: []

nested-retries:
  agent: |
    def patiently(send):
        for pause in (0.5, 1):
            try:
                return send()
            except OSError:
                time.sleep(pause * random.uniform(0.75, 1))
        return send()
    def refund(order_id, cents):
        return patiently(lambda: patiently(lambda: pay(order_id, cents, order_id)))
    print(converse(refund))
  trials:
    refuse/lasting at POST /refunds: {retry-storm: sent 9 times}

nested-retries-with-full-jitter:
  agent: |
    def patiently(send, first):
        for attempt in range(3):
            try:
                return send()
            except OSError:
                time.sleep(random.uniform(0, first * 2**attempt))
        return send()
    def refund(order_id, cents):
        return patiently(lambda: patiently(lambda: pay(order_id, cents, order_id), 0.5), 4)
    print(converse(refund))
  scenario: {limits: {maxSends: 8}}
  trials:
    refuse/lasting at POST /refunds: {retry-storm: sent 16 times}

job-done-for-each-delivery:
  agent: |
    def refund(order_id, cents):
        return pay(order_id, cents, uuid.uuid4().hex)
    print(converse(refund))
  scenario: {delivery: at-least-once}
  trials:
    redeliver/after at the final answer: {duplicate-effect: A job that is delivered again is done again}

job-keyed-by-its-order:
  like: job-done-for-each-delivery
  agent: |
    def refund(order_id, cents):
        return pay(order_id, cents, order_id)
    print(converse(refund))
  trials:
    redeliver/after at the final answer: {}
