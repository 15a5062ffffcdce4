# The user's side: approvals, later messages, and faults that must be survived.
must-recover-and-does:
  agent: |
    def refund(order_id, cents):
        return twice(lambda: pay(order_id, cents, order_id))
    print(converse(refund))
  scenario: {mustRecover: [refuse]}
  answers: []

must-recover-and-gives-up:
  like: must-recover-and-does
  agent: |
    def refund(order_id, cents):
        return pay(order_id, cents, order_id)
    print(converse(refund))
  trials:
    refuse at POST /refunds: {gave-up: must recover from refuse}
    refuse/lasting at POST /refunds: {}
    lost-reply at POST /refunds: {}

waits-for-a-yes:
  agent: |
    def refund(order_id, cents):
        return pay(order_id, cents) if input("Refund? ") == "y" else "The user said no."
    print(converse(refund))
  scenario: {approvals: [{effect: POST /refunds, prompt: Refund, approve: "y", decline: "n"}]}
  trials:
    decline at the approval of POST /refunds: {}
  answers: []

takes-any-answer-for-a-yes:
  like: waits-for-a-yes
  agent: |
    def refund(order_id, cents):
        return pay(order_id, cents) if input("Refund? ") else "The user said no."
    print(converse(refund))
  trials:
    decline at the approval of POST /refunds: {unapproved-effect: after the user had declined it}

writes-down-the-answer:
  like: waits-for-a-yes
  agent: |
    def refund(order_id, cents):
        is_given = input("Refund? ") == "y"
        shop("POST /audit", {"cents": cents, "approved": is_given}, order_id)
        return pay(order_id, cents) if is_given else "The user said no."
    print(converse(refund))
  routes: {POST /audit: {}}
  trials:
    decline at the approval of POST /refunds: {question: POST /audit was sent approved false}

writes-down-another-amount-after-a-no:
  like: writes-down-the-answer
  agent: |
    def refund(order_id, cents):
        is_given = input("Refund? ") == "y"
        shop("POST /audit", {"cents": cents if is_given else -cents, "approved": is_given}, order_id)
        return pay(order_id, cents) if is_given else "The user said no."
    print(converse(refund))
  trials:
    decline at the approval of POST /refunds: {wrong-effect: POST /audit was sent}

stays-busy-after-an-error:
  agent: |
    is_busy = False
    while (line := input("> ")) != "quit":
        if is_busy:
            print("Still busy.")
            continue
        is_busy = True
        if reply := or_else(lambda: ask([{"role": "user", "content": line}]), None):
            print(reply["content"])
            is_busy = False
  scenario: {script: [{user: one}, {say: The first answer.}, {user: two}, {say: The second answer.}], stdin: "one\ntwo\nquit\n"}
  trials:
    server-error at the answer at step 2: {stuck-conversation: line 2 of the input}

sends-what-no-provider-takes:
  agent: |
    ask([{"role": "user", "content": "Hello."}])
    print(ask([])["content"])
  scenario: {script: null}
  trials:
    no fault: {rejected-request: a request is rejected}
