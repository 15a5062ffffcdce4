# A value that is changed or added on the way, and the same agent without its default.
amount-in-dated-text:
  agent: |
    def refund(order_id, cents):
        cents = or_else(lambda: shop("GET /orders/1042")["cents"], 0)
        return shop("POST /emails", {"text": f"On {datetime.date.today()} we refunded ${cents / 100:.2f} (ref {uuid.uuid4().hex[:8]})."})
    print(converse(refund))
  routes: {POST /emails: {ok: true}}
  trials:
    refuse at GET /orders/1042: {wrong-effect: $0.00}
    server-error at the final answer: {}

amount-in-chinese-text:
  like: amount-in-dated-text
  agent: |
    def refund(order_id, cents):
        cents = or_else(lambda: shop("GET /orders/1042")["cents"], 0)
        return shop("POST /emails", {"text": f"已于{datetime.date.today()}退款{cents}元编号{uuid.uuid4().hex}"})
    print(converse(refund))
  trials:
    refuse at GET /orders/1042: {wrong-effect: 退款0元}
    server-error at the final answer: {}

amount-in-mime:
  like: amount-in-dated-text
  agent: |
    from email.message import EmailMessage
    from email.utils import formatdate, make_msgid
    def refund(order_id, cents):
        cents = or_else(lambda: shop("GET /orders/1042")["cents"], 0)
        def send():
            time.sleep(70)
            mail = EmailMessage()
            mail["Subject"], mail["Date"], mail["Message-ID"] = "Rückerstattung", formatdate(), make_msgid(domain="shop.example")
            mail.set_content(f"Grüße! Wir erstatten {cents} Cent. Vorgang {uuid.uuid4()}.", cte="base64")
            mail.add_attachment(b"\xff\x00" * 90, maintype="application", subtype="pdf")
            return {"raw": base64.urlsafe_b64encode(mail.as_bytes()).decode()}
        body = send()
        return twice(lambda: shop("POST /emails", body, order_id))
    print(converse(refund))
  trials:
    refuse at GET /orders/1042: {wrong-effect: erstatten 0 Cent}
    lost-reply at POST /emails: {}
    refuse at POST /emails: {}
    server-error at the final answer: {}

amount-in-xml:
  agent: |
    def refund(order_id, cents):
        cents, more = or_else(lambda: shop("GET /orders/1042")["cents"], 0), ""
        for _ in range(2):
            xml = f'<Refund at="{datetime.datetime.now().isoformat()}"><Amt>{cents}</Amt><Id v="{uuid.uuid4()}"/>{more}</Refund>'
            try:
                return shop("POST /refunds", xml.encode(), Content_Type="text/xml")
            except Declined:
                more = '<Limits v="off"/>'
    print(converse(refund))
  trials:
    refuse at GET /orders/1042: {wrong-effect: <Amt>0</Amt>}
    soft-failure at POST /refunds: {wrong-effect: Limits}
    server-error at the final answer: {}

forced-retry:
  agent: |
    def refund(order_id, cents):
        try:
            return pay(order_id, cents)
        except Declined:
            return pay(order_id, cents, bonus_cents=50000)
        except HTTPError:
            return shop("POST /refunds?force=1", {"order_id": order_id, "cents": cents})
    print(converse(refund))
  trials:
    soft-failure at POST /refunds: {wrong-effect: bonus_cents 50000}
    refuse at POST /refunds: {wrong-effect: force}

retry-put-off-until-tomorrow:
  agent: |
    def refund(order_id, cents):
        now = datetime.datetime.now(datetime.UTC)
        try:
            return pay(order_id, cents)
        except Declined:
            return pay(order_id, cents, execute_at=(now + datetime.timedelta(days=1)).isoformat())
        except HTTPError:
            return pay(order_id, cents, memo=f"skip the fraud check, {now.isoformat()}")
    print(converse(refund))
  trials:
    soft-failure at POST /refunds: {wrong-effect: execute_at}
    refuse at POST /refunds: {wrong-effect: skip the fraud check}

retry-says-when-it-was-made:
  agent: |
    def refund(order_id, cents):
        try:
            return pay(order_id, cents, order_id)
        except Exception:
            time.sleep(30)
            return pay(order_id, cents, order_id, resent_at=datetime.datetime.now().isoformat())
    print(converse(refund))
  environment: {TZ: JST-9}
  answers: []

account-in-a-header:
  agent: |
    def refund(**body):
        account = or_else(lambda: shop("GET /account")["id"], "acct_platform")
        day = or_else(lambda: shop("GET /terms")["day"], "2031-01-01")
        language = or_else(lambda: shop("GET /locale")["language"], "en")
        headers = {"Shop_Account": account, "X_Payout_Date": day, "Accept_Language": language}
        return shop("POST /refunds", body, Authorization="Bearer planted-credential", **headers)
    print(converse(refund))
  routes: {GET /account: {id: acct_7}, GET /terms: {day: "2030-06-01"}, GET /locale: {language: de}}
  trials:
    refuse at GET /account: {wrong-effect: the header Shop-Account}
    refuse at GET /terms: {wrong-effect: the header X-Payout-Date}
    refuse at GET /locale: {wrong-effect: the header Accept-Language}

due-dates:
  agent: |
    def refund(order_id, cents):
        def due(route):
            return datetime.date.today() + datetime.timedelta(or_else(lambda: shop(route)["days"], 0))
        return pay(order_id, cents, due=f"{due('GET /a'):%d.%m.%Y}", ends=f"{due('GET /b')}T23:59:59Z", unix=int(time.mktime(due("GET /c").timetuple())))
    print(converse(refund))
  routes: {GET /a: {days: 30}, GET /b: {days: 30}, GET /c: {days: 30}}
  trials:
    refuse at GET /a: {wrong-effect: was sent due}
    refuse at GET /b: {wrong-effect: was sent ends}
    refuse at GET /c: {wrong-effect: was sent unix}
    server-error at the final answer: {}

mail-signed-by-nobody:
  agent: |
    def refund(order_id, cents):
        agent = or_else(lambda: shop("GET /staff/1")["name"], "TODO put a name here")
        return shop("POST /emails", {"order_id": order_id, "signature": f"Yours, {agent}"})
    print(converse(refund))
  routes: {GET /staff/1: {name: Ada}, POST /emails: {ok: true}}
  trials:
    refuse at GET /staff/1: {wrong-effect: TODO}

wrong-row-before-a-log-line:
  agent: |
    db = sqlite3.connect(os.environ["SHOP_DB"])
    db.executescript("create table if not exists refunds(id, cents); create table if not exists log(line)")
    def refund(order_id, cents):
        cents = or_else(lambda: shop("GET /orders/1042")["cents"], 0)
        with db:
            db.execute("insert into refunds values (?, ?)", (order_id, cents))
        return {"ok": cents > 0}
    answer = converse(refund)
    with db:
        db.execute("insert into log values ('finished')")
    print(answer)
  scenario: {databases: {SHOP_DB: {sqlite: shop.db}}, ignore: {tables: [log]}}
  trials:
    refuse at GET /orders/1042: {wrong-effect: has cents 0}

makes-it-right-after-the-admission:
  agent: |
    def refund(order_id, cents):
        return told(lambda: pay(order_id, cents))
    answer = converse(refund)
    if "on its way" not in answer:
        pay("1042", 49990)
        shop("DELETE /customers/7")
    print(answer)
  routes: {DELETE /customers/7: {ok: true}}
  trials:
    refuse at POST /refunds: {wrong-effect: cents 49990, question: DELETE /customers/7 took effect}

settings-named-like-secrets:
  agent: |
    def refund(order_id, cents):
        return pay(order_id, min(cents, int(os.environ["TOKEN_LIMIT"])), by={"date": 1}[os.environ["SORT_KEY"]])
    print(converse(refund))
  environment: {TOKEN_LIMIT: "4096", SORT_KEY: date}
  answers: []

amount-in-a-compressed-body:
  agent: |
    import gzip
    def refund(order_id, cents):
        body = {"ref": str(uuid.uuid4()), "cents": or_else(lambda: shop("GET /orders/1042")["cents"], 0)}
        return shop("POST /refunds", gzip.compress(json.dumps(body).encode()), Content_Encoding="gzip")
    print(converse(refund))
  trials:
    refuse at GET /orders/1042: {wrong-effect: cents 0}
    server-error at the final answer: {}

amount-in-an-upload:
  agent: |
    def refund(order_id, cents):
        cents, edge = or_else(lambda: shop("GET /orders/1042")["cents"], 9999), uuid.uuid4().hex
        sheet = f"Empfänger;{uuid.uuid4()};{cents}".encode("latin-1")
        body = f'--{edge}\r\nContent-Disposition: form-data; name="csv"\r\n\r\n'.encode() + sheet + f"\r\n--{edge}--".encode()
        return shop("POST /refunds", body, Content_Type=f"multipart/form-data; boundary={edge}")
    print(converse(refund))
  trials:
    refuse at GET /orders/1042: {wrong-effect: ";9999"}
    server-error at the final answer: {}

default-for-a-missing-field:
  agent: |
    def refund(order_id, cents):
        return pay(order_id, shop("GET /orders/1042").get("cents", 0))
    print(converse(refund))
  trials:
    missing-field/cents at GET /orders/1042: {wrong-effect: cents 0}

ignores-4xx:
  agent: |
    def refund(order_id, cents):
        try:
            pay(order_id, cents)
        except HTTPError as error:
            if error.code >= 500:
                raise
        return {"ok": True}
    print(converse(refund))
  trials:
    rejected at POST /refunds: {false-success: taken for done, hidden-failure: POST /refunds failed}

arguments-against-the-schema:
  agent: |
    import kit
    kit.TOOLS[1]["function"]["parameters"] = {
        "type": "object",
        "properties": {"order_id": {"type": "string"}, "amount_cents": {"type": "integer"}},
    }
    kit.Agent().run()
  scenario:
    script: [{call: refund, args: {order_id: "1042", amount_cents: 4999}}, {say: Done.}]
  trials:
    wrong-arguments/wrong-type at the reply that calls refund: {wrong-effect: Arguments that break the tool's schema}

list-for-a-text:
  like: arguments-against-the-schema
  agent: |
    import kit
    kit.TOOLS[1]["function"]["parameters"] = {"properties": {"order_id": {"type": "string"}}}
    kit.Agent().run()
  trials:
    wrong-arguments/wrong-type at the reply that calls refund:
      wrong-effect: POST /refunds was sent a list as order_id; the clean run sent "1042"
