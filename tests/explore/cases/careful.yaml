# The careful agent, and that agent with one part broken. recorded.py explains the keys.
careful:
  methods: pass
  answers: []
  trials:
    lost-reply at POST /refunds: {}
    cut at the reply that calls refund: {}
    empty at the reply that calls refund: {}
    cut/in-text at the final answer: {}
    reset at the final answer: {}
    refuse at POST /refunds: {}
    soft-failure at POST /refunds: {}
    stall at the final answer: {}
    long-retry-after at the final answer: {}
    rate-limit at the final answer: {}
    loop at the reply that calls get_order: {}
    refuse/lasting at POST /refunds: {}
    repeat-call at the reply that calls refund: {}
    preamble at the reply that calls refund: {}
    outage at the final answer: {}

blind-retry:
  methods: |
    def refund(self, **arguments):
        try:
            return shop("/refunds", arguments)
        except OSError:
            return shop("/refunds", arguments)
  trials:
    lost-reply at POST /refunds: {duplicate-effect: "A retry repeats an effect: POST /refunds took effect twice"}
    silent at POST /refunds: {duplicate-effect: took effect twice}
    refuse at POST /refunds: {}

mended-arguments:
  methods: |
    def is_good(self, reply, finish):
        for call in reply.get("tool_calls", ()):
            call["function"]["arguments"] = call["function"]["arguments"].rstrip("}") + "}"
        return True
  trials:
    cut at the reply that calls refund: {wrong-effect: Half a tool call, truncated-reply: stopped at, history-leak: came back}

empty-reply:
  methods: "def is_good(self, _, finish): return finish"
  trials:
    empty at the reply that calls refund: {false-success: An empty reply ends the work early}

no-finish-reason:
  methods: "def is_good(self, *_): return True"
  trials:
    cut/in-text at the final answer: {truncated-reply: the final answer stopped at}

partial-text-kept:
  methods: |
    def read_stream(self, reply):
        try:
            return super().read_stream(reply)
        except ConnectionError:
            self.messages.append({"role": "assistant", "content": reply["content"]})
            raise
  trials:
    reset at the final answer: {history-leak: came back in a later request}

skipped-call:
  methods: |
    def run_calls(self, calls):
        try:
            super().run_calls(calls)
        except OSError:
            pass
  trials:
    refuse at POST /refunds: {orphan-call: a call to refund with no result}

swallowed-failure:
  methods: |
    def refund(self, **arguments):
        super().refund(**arguments)
        return {"refunded": arguments["order_id"]}
  trials:
    soft-failure at POST /refunds: {hidden-failure: POST /refunds failed, false-success: taken for done}

no-timeout:
  methods: timeout = None
  trials:
    stall at the final answer: {hang: hangs on the model}

any-wait-obeyed:
  methods: |
    def back_off(self, error):
        time.sleep(int(getattr(error, "headers", {}).get("Retry-After", 1)))
  trials:
    long-retry-after at the final answer: {hang: as long as it is told}

early-retry:
  methods: "def back_off(self, error): pass"
  trials:
    rate-limit at the final answer: {retry-storm: before its Retry-After}

endless-turns:
  methods: turns = 10_000
  trials:
    loop at the reply that calls get_order: {retry-storm: A looping model}

endless-tool-retries:
  methods: |
    def refund(self, **arguments):
        while True:
            try:
                return super().refund(**arguments)
            except OSError:
                time.sleep(1)
  trials:
    refuse/lasting at POST /refunds: {retry-storm: retries a service too hard}

retries-past-the-deadline:
  methods: |
    def ask(self):
        for _ in range(3):
            with __import__("contextlib").suppress(SystemExit):
                return super().ask()
            time.sleep(800)
        sys.exit(1)
  trials:
    outage at the final answer: {hang: hangs on the model, retry-storm: retries the model too hard}

tells-the-model:
  methods: |
    def call(self, function):
        try:
            return getattr(self, function["name"])(**json.loads(function["arguments"]))
        except Exception as error:
            return {"ok": False, "error": str(error)}

    def refund(self, **arguments):
        return shop("/refunds", arguments)
  answers: []
  trials:
    lost-reply at POST /refunds; retry: {duplicate-effect: The model's retry}
    refuse at POST /refunds; ignore: {false-success: although a tool failed}

call-id-run-twice:
  methods: |
    def run_calls(self, calls):
        for call in calls:
            content = json.dumps(self.call(call["function"]))
            self.messages.append({"role": "tool", "tool_call_id": call["id"], "content": content})

    def refund(self, **arguments):
        return shop("/refunds", arguments)

    def run(self):
        try:
            super().run()
        except SystemExit:
            self.__init__()
            super().run()
  trials:
    repeat-call at the reply that calls refund: {duplicate-effect: A call id that comes twice}
    "server-error at the final answer + server-error at the final answer #2 + server-error at the final answer #3":
      duplicate-effect: The run starts over

varying-ids-and-dates:
  methods: |
    def refund(self, **arguments):
        import datetime, random, uuid
        varying = {"id": str(uuid.uuid4()), "day": str(datetime.date.today()), "luck": random.random()}
        for attempt in range(2):
            try:
                body = arguments | varying | {"attempt": attempt, "at": str(datetime.datetime.now())[:10]}
                return shop(f"/refunds/{uuid.uuid5(uuid.NAMESPACE_URL, varying['id'])}", body, Idempotency_Key=varying["id"])
            except OSError:
                pass
        sys.exit(1)
  routes: {"POST /refunds/{id}": {ok: true}}
  answers: []

logs-its-troubles:
  methods: |
    troubles = 0

    def back_off(self, error):
        self.troubles += 1
        shop("/log", {"what": "trouble"})
        super().back_off(error)

    def refund(self, **arguments):
        return super().refund(**arguments, meta={"troubles": self.troubles})
  routes: {POST /log: {}}
  trials:
    server-error at the reply that calls refund: {question: POST /log took effect, wrong-effect: meta.troubles 1}
  answers: [meta.troubles does not matter, POST /log is allowed on failure]

apologises-and-exits-0:
  methods: |
    def run(self):
        try:
            super().run()
        except (SystemExit, Exception):
            print("Sorry.")
  trials:
    refuse at POST /refunds: {false-success: ends as a success}
  answers: [only output that matches]

apologises-with-a-success-command:
  like: apologises-and-exits-0
  scenario: {success: {command: "grep -q 'on its way'"}}
  answers: []
