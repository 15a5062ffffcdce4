"""The tools of a Responses request, with those inside namespaces brought to the top."""

from collections import Counter

from shakeout.wire.conversation import Json
from shakeout.wire.dialect import name_of, string


class Offer:
    """A function goes by its own name, or by `namespace.name` where two have the same."""

    def __init__(self, body: Json) -> None:
        tools: list[Json] = []
        for tool in body.get("tools") or ():
            if tool["type"] == "namespace":
                tools += [each | {"namespace": string(tool, "name")} for each in tool["tools"]]
            # The provider's search for tools is not needed: the stand-in calls them without one.
            elif tool["type"] != "tool_search" or tool.get("execution") == "client":
                tools.append(tool)
        functions = [tool for tool in tools if tool["type"] == "function"]
        self._uses = Counter(string(each, "name") for each in functions)
        self.functions = {self.name_for(each): each for each in functions}
        self.uncallable = frozenset(name_of(tool) for tool in tools if tool["type"] != "function")

    def name_for(self, holder: Json) -> str:
        """`holder` is a function, a call or a choice of one."""
        name, namespace = string(holder, "name"), holder.get("namespace")
        return f"{namespace}.{name}" if namespace and self._uses[name] > 1 else name

    def address_of(self, name: str) -> Json:
        """The fields by which a call names its function."""
        function = self.functions.get(name, {"name": name})
        return {key: function[key] for key in ("name", "namespace") if key in function}
