"""What each provider's word for the end of a reply means. A word that is not here is no finish."""

from typing import Literal

Ending = Literal["finished", "suspended", "token-limit", "filtered", "refused", "unfinished"]

_WORDS: dict[Ending, str] = {
    "finished": """
        stop stop_sequence end_turn completed complete tool_calls tool_call tool_use function_call
        eos eos_token
    """,
    # The provider carries on by itself, or when asked to.
    "suspended": "pause_turn queued in_progress compaction",
    "token-limit": """
        length model_length max_tokens max_output_tokens model_context_window_exceeded continuation
    """,
    "filtered": """
        content_filter content_filtered guardrail_intervened safety recitation prohibited_content
        blocklist spii image_safety image_prohibited_content image_recitation model_armor
        escalation pup_limited_disabled jailbreak
    """,
    "refused": "refusal",
    "unfinished": """
        error failed incomplete cancelled timeout server_timeout max_messages steered
        reasoning_deadline_exceeded schema_enforcement_failed malformed_model_output
        malformed_tool_use malformed_function_call malformed_response unexpected_tool_call
        too_many_tool_calls missing_thought_signature language other image_other no_image
        finish_reason_unspecified blocked_reason_unspecified
    """,
}
_ENDINGS = {word: ending for ending, words in _WORDS.items() for word in words.split()}


def ending_of(word: str) -> Ending | None:
    """None for a word that is not known. An enum may have been printed with its class."""
    return _ENDINGS.get(word.lower().removeprefix("finishreason."))
