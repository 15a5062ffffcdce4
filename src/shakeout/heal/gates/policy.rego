# Every change is checked against this policy, retunes included.
# input is {"action": text, "params": {...}, "tier": 1 to 3}.
# A patch for one route has params.route.
# A violation marked "waivable" may be deployed as an exception that two people approve.
package shakeout.heal

import rego.v1

min_refill := 10

max_capacity := 100

max_wait_ms := 30000

max_queue := 10000

max_probe_ms := 30000

allowed_actions := {
	"token-bucket", "concurrency-limit", "coalesce", "generated", "circuit-breaker",
	"restart-pool", "add-lesson", "retire-lesson", "add-agent",
}

deny contains {"code": "ACTION_NOT_ALLOWED", "reason": "the action is not on the list"} if {
	not input.action in allowed_actions
}

# Engines order text, null and numbers differently, so every comparison checks is_number first.
deny contains {"code": "NOT_A_FINITE_NUMBER", "reason": sprintf("%s is not a number", [name])} if {
	some name in ["capacity", "refill", "limit", "queue", "waitMs", "failures", "probeMs"]
	value := object.get(input.params, name, 0)
	not is_number(value)
}

deny contains {"code": "SLA_FLOOR_BREACH", "reason": reason, "waivable": true} if {
	is_number(input.params.refill)
	input.params.refill < min_refill
	reason := sprintf("refill is under %d requests a second", [min_refill])
}

deny contains {"code": "INVALID_REFILL", "reason": "refill must be above 0"} if {
	is_number(input.params.refill)
	input.params.refill <= 0
}

deny contains {"code": "CAPACITY_CEILING_BREACH", "reason": reason, "waivable": true} if {
	is_number(input.params.capacity)
	input.params.capacity > max_capacity
	reason := sprintf("capacity is over %d", [max_capacity])
}

deny contains {"code": "INVALID_CAPACITY", "reason": "capacity must hold a whole token"} if {
	is_number(input.params.capacity)
	input.params.capacity < 1
}

deny contains {"code": "INVALID_LIMIT", "reason": "limit must be 1 or more"} if {
	is_number(input.params.limit)
	input.params.limit < 1
}

deny contains {"code": "INVALID_QUEUE", "reason": sprintf("queue is 0 to %d", [max_queue])} if {
	is_number(input.params.queue)
	not within(input.params.queue, max_queue)
}

deny contains {"code": "INVALID_WAIT", "reason": sprintf("waitMs is 0 to %d", [max_wait_ms])} if {
	is_number(input.params.waitMs)
	not within(input.params.waitMs, max_wait_ms)
}

deny contains {"code": "INVALID_FAILURES", "reason": "failures must be 1 or more"} if {
	is_number(input.params.failures)
	input.params.failures < 1
}

deny contains {"code": "INVALID_PROBE", "reason": sprintf("probeMs is 0 to %d", [max_probe_ms])} if {
	is_number(input.params.probeMs)
	not within(input.params.probeMs, max_probe_ms)
}

within(value, most) if {
	value >= 0
	value <= most
}
