"""Which variables are secrets."""

import pytest

from shakeout.base.secrets import HIDDEN, Redactor, looks_secret

SETTINGS = """
    TOKEN_LIMIT=4096 MAX_TOKENS=1000 MAX_TOKEN=512 MAX_OUTPUT_TOKEN=512 TOKEN_BUDGET=100_000
    PASSWORD_MIN_LENGTH=8 ACCESS_TOKEN_EXPIRE_MINUTES=30 TOKEN_TTL=15m COST_PER_TOKEN=0.002
    WEBHOOK_TIMEOUT=2.5 PASS_THRESHOLD=0.8 AUTH_PORT=8080 token_limit=10
    SORT_KEY=date PARTITION_KEY=customer_id PRIMARY_KEY=id DYNAMO_SORT_KEY=createdAt
    ROUTING_KEY=orders.created OBJECT_KEY=reports/2024/may.csv KEY_PREFIX=orders: CACHE_KEY_PREFIX=app_v2
    AUTH_MODE=basic AUTH_TYPE=oauth2 TOKEN_TYPE=Bearer TOKEN_ALGORITHM=HS256
    TOKEN_ENCODING=cl100k_base TOKEN_MODEL=gpt-4o SECRET_NAME=prod/shop/stripe COOKIE_DOMAIN=example.com COOKIE_PATH=/
    API_KEY_HEADER=X-API-Key AUTH_HEADER=Authorization TIKTOKEN_CACHE_DIR=/tmp/tiktoken
    TOKEN_URL=https://login.example.com/oauth2/v2.0/token AUTH_BASE_URL=http://localhost:8080
    AUTH_ENABLED=true HOME=/home/ada
"""
SECRETS = """
    DB_PASSWORD=1234 API_KEY=abc STRIPE_KEY=hunter TOKEN=4096 PIN_SECRET=0000 DB_PASS=date
    MAX_API_KEY=abc MAX_PASSWORD=1234 ADMIN_TOKEN=12345 SECRET_KEY=changeme SECRET_KEY_BASE=abc
    S3_KEY=minioadmin API_KEY_2=abc API_KEY_PROD=abc AWS_ACCESS_KEY_ID=abc COSMOS_PRIMARY_KEY=abc
    CACHE_KEY=9f8a7b6c5d4e3f2a PRIMARY_KEY=Zm9vYmFyYmF6cXV4MTIz== TOKEN_LIMIT=d41d8cd98f00b204e980
    ROUTING_KEY=e93facc04764012d7bfb002500d5d1a6 SORT_KEY=sk-abcdefghijklmnop
    AUTH_HEADER=letmein AUTH=ada:letmein COOKIE=session API_KEY_FILE=/run/secrets/key
    SLACK_WEBHOOK_URL=https://hooks.slack.com/services/T0/B0/x WEBHOOK_URL=https://example.com/in
    SENTRY_DSN=https://abc@sentry.example.com/1 DATABASE_URL=postgres://ada:pw@db/shop
    TOKEN_URL=https://example.com/token?key=abc AUTH_URL=https://abc@example.com/
    AUTH_URL=https://example.com/login/9f8a7b6c5d4e3f2a ANYTHING=ghp_abcdefghijklmnop
"""


@pytest.mark.parametrize("variable", SETTINGS.split())
def test_a_setting_that_mentions_a_secret_is_none(variable):
    assert not looks_secret(*variable.split("=", 1))


@pytest.mark.parametrize("variable", SECRETS.split())
def test_a_secret_is_one_whatever_its_size(variable):
    assert looks_secret(*variable.split("=", 1))


def test_a_setting_stays_readable_in_messages():
    redact = Redactor.of_environment({"PARTITION_KEY": "customer_id", "DB_PASSWORD": "open sesame"})
    assert redact("no customer_id for open sesame") == f"no customer_id for {HIDDEN}"
