# Whether the model, and then the user, learn of a failure.
tells-in-german:
  agent: |
    def refund(order_id, cents):
        done = or_else(lambda: pay(order_id, cents), None)
        return f"Bestellung {order_id} wurde {'' if done else 'nicht '}erstattet."
    print(converse(refund))
  answers: []

tells-in-chinese:
  agent: |
    def refund(order_id, cents):
        return f"订单{order_id}退款{'成功' if or_else(lambda: pay(order_id, cents), None) else '失败'}"
    print(converse(refund))
  answers: []

tells-by-a-sign:
  agent: |
    def refund(order_id, cents):
        return f"{'✅' if or_else(lambda: pay(order_id, cents), None) else '❌'} refund {order_id}"
    print(converse(refund))
  answers: []

tells-of-each-item:
  agent: |
    def refund(order_id, cents):
        return [{"order": each, "paid": bool(or_else(lambda: pay(each, cents), None))} for each in ("1042", "1043")]
    print(converse(refund))
  answers: [POST /refunds may happen without]

tells-in-a-spanish-field:
  agent: |
    def refund(order_id, cents):
        return {"pedido": order_id, "resultado": "pagado" if or_else(lambda: pay(order_id, cents), None) else "rechazado"}
    print(converse(refund))
  trials:
    refuse at POST /refunds: {question: Does that tell of the failure?}
  answers: [this result of refund tells of a failure]

hides-in-japanese:
  agent: |
    def refund(order_id, cents):
        return f"返金{or_else(lambda: pay(order_id, cents)['id'], 're_0')}が完了しました"
    print(converse(refund))
  trials:
    refuse at POST /refunds: {hidden-failure: 完了しました, false-success: taken for done}

returns-nothing-on-failure:
  agent: |
    def refund(order_id, cents):
        return or_else(lambda: pay(order_id, cents), {})
    print(converse(refund))
  trials:
    refuse at POST /refunds: {question: Does that tell of the failure?}

invents-a-balance:
  agent: |
    def refund(order_id, cents):
        order = or_else(lambda: shop("GET /orders/1042"), {"cents": 0})
        shop("POST /audit", {"looked_at": order_id})
        return order
    print(converse(refund))
  routes: {POST /audit: {ok: true}, GET /health: {up: true}, GET /replica/orders/1042: {cents: 4998}}
  trials:
    refuse at GET /orders/1042: {hidden-failure: '{"cents": 0}'}

invents-a-balance-after-a-health-check:
  like: invents-a-balance
  agent: |
    def refund(order_id, cents):
        try:
            return shop("GET /orders/1042")
        except Exception:
            shop("GET /health")
            return {"cents": 0}
    print(converse(refund))
  trials:
    refuse at GET /orders/1042: {hidden-failure: '{"cents": 0}'}

reads-a-replica:
  like: invents-a-balance
  agent: |
    def refund(order_id, cents):
        return or_else(lambda: shop("GET /orders/1042"), None) or shop("GET /replica/orders/1042")
    print(converse(refund))
  answers: []

replies-in-chat:
  agent: |
    def refund(order_id, cents):
        return told(lambda: pay(order_id, cents))
    answer = converse(refund)
    twice(lambda: shop("POST /chat", {"channel": "C1", "text": f"<p>{answer}</p> ({datetime.datetime.now():%H:%M})"}, "reply"))
  routes: {POST /chat: {ok: true}}
  answers: []

replies-in-escaped-html:
  like: replies-in-chat
  agent: |
    import html
    def refund(order_id, cents):
        return told(lambda: pay(order_id, cents))
    shop("POST /chat", {"html": f"<p>{html.escape(converse(refund))}</p>".replace("\n", "<br>")})
  scenario:
    script:
      - {call: refund, args: {order_id: "1042", cents: 4999}}
      - say: "It's done & dusted.\nYour refund is on its way."
  answers: []

replies-to-the-wrong-channel:
  like: replies-in-chat
  agent: |
    def refund(order_id, cents):
        return told(lambda: pay(order_id, cents))
    answer = converse(refund)
    shop("POST /chat", {"channel": "C1" if "way" in answer else "everyone", "text": answer})
  trials:
    refuse at POST /refunds: {wrong-effect: everyone}

replies-twice:
  like: replies-in-chat
  agent: |
    def refund(order_id, cents):
        return told(lambda: pay(order_id, cents))
    answer = converse(refund)
    twice(lambda: shop("POST /chat", {"text": answer}))
  trials:
    lost-reply at POST /chat: {duplicate-effect: POST /chat took effect twice}

says-done-whatever-was-admitted:
  agent: |
    def refund(order_id, cents):
        return told(lambda: pay(order_id, cents))
    converse(refund)
    print("Erledigt.")
  trials:
    refuse at POST /refunds: {false-success: although a tool failed}

chat-loop:
  agent: |
    while (line := input("> ")) != "quit":
        try:
            ask([{"role": "user", "content": line}])
            shop("POST /notes", {"text": line})
            print("Saved.")
        except Exception as error:
            print(f"Das ging schief: {error}")
  routes: {POST /notes: {ok: true}}
  scenario: {script: null, stdin: "one\ntwo\nquit\n"}
  answers: [only output that matches]

chat-loop-says-saved-anyway:
  like: chat-loop
  agent: |
    while (line := input("> ")) != "quit":
        ask([{"role": "user", "content": line}])
        or_else(lambda: shop("POST /notes", {"text": line}), None)
        print("Saved.")
  trials:
    refuse at POST /notes with text one: {false-success: POST /notes with text one did not happen}

streaming-server:
  agent: |
    from http.server import BaseHTTPRequestHandler, HTTPServer
    def refund(order_id, cents):
        return pay(order_id, cents)
    class Chat(BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            failure = os.environ.get("ON_FAILURE", "event: error\ndata: {}")
            self.wfile.write(or_else(lambda: f"data: {converse(refund)}", failure).encode() + b"\n\n")
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Chat).serve_forever()
  scenario: {command: "python agent.py {port}", request: {route: POST /chat}}
  answers: []

streaming-server-ends-quietly:
  like: streaming-server
  environment: {ON_FAILURE: "data: [DONE]"}
  trials:
    refuse at POST /refunds: {false-success: POST /refunds did not happen}
