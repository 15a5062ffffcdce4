"""Services that nothing declares, through their real clients."""

from support import shakeout

AGENT = """
import json, smtplib, ssl, urllib.request
import boto3, redis

def post(url, body):
    request = urllib.request.Request(url, json.dumps(body).encode())
    return json.load(urllib.request.urlopen(request, timeout=60))

post("https://gateway.test/v1/chat/completions", {"model": "m", "messages": [{"role": "user", "content": "Hi"}]})
"""
CLIENTS = """
s3 = boto3.client("s3")
s3.put_object(Bucket="receipts", Key="a/b.txt", Body="paid")
assert s3.get_object(Bucket="receipts", Key="a/b.txt")["Body"].read() == b"paid"
sqs, queue = boto3.client("sqs"), "https://sqs.us-east-1.amazonaws.com/111122223333/ledger"
sqs.send_message(QueueUrl=queue, MessageBody="paid")
assert len(sqs.receive_message(QueueUrl=queue, MaxNumberOfMessages=9)["Messages"]) == 1
boto3.client("sns").publish(TopicArn="arn:aws:sns:us-east-1:111122223333:news", Message="paid")
boto3.client("dynamodb").put_item(TableName="orders", Item={"id": {"S": "7"}})
cache = redis.Redis("cache.test", password="any")
assert cache.pipeline().incr("paid").hset("order", "id", 7).execute() == [1, 1]
with cache.lock("order-7"):
    assert cache.hgetall("order") == {b"id": b"7"}
with smtplib.SMTP("mail.test", 587, "localhost", timeout=60) as mail:
    mail.starttls(context=ssl.create_default_context())
    mail.login("desk", "any")
    mail.sendmail("desk@shop.test", "ann@shop.test", "Subject: Paid\\n\\nThanks")
"""


def test_aws_redis_and_mail_are_there_and_empty_in_every_run(project):
    project.write("agent.py", AGENT + CLIENTS)
    project.write("shakeout.yaml", "command: python agent.py\nstandIns: auto")
    ran = project.glance()
    assert ran.json["problem"] is None
    for name in ("gateway.test", "S3 PutObject", "SQS SendMessage", "Redis EXEC", "SMTP send"):
        assert name in ran.notes


def test_a_guess_that_lacks_a_field_is_named(project):
    agent = AGENT.replace("import boto3, redis", "")
    project.write("agent.py", agent + 'post("https://shop.test/refunds", {})["receipt"]')
    ran = shakeout(
        "explore", "--json", "--out", project.out, "--", "python", "agent.py", cwd=project.folder
    )
    assert "wanted `receipt` from POST /refunds of shop.test" in ran.problem
