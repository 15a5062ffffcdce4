"""Clients of Bedrock, Vertex and Ollama find the stand-in, and none of the user's credentials."""

PROFILES = "[default]\naws_access_key_id = planted\naws_secret_access_key = planted\n[work]\n"


def test_each_client_finds_the_stand_in_through_its_own_variables(project, tmp_path):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/credentials").write_text(PROFILES)
    project.write(".env", "AWS_PROFILE=work\nAWS_REGION=eu-west-3\nAWS_USE_FIPS_ENDPOINT=true\n")
    project.scenario(script=[{"say": "Hello"}], services={})
    project.agent("""
        import anthropic, boto3, dotenv, ollama
        dotenv.load_dotenv(".env", override=True)
        assert os.environ["AWS_EC2_METADATA_DISABLED"] == os.environ["NO_GCE_CHECK"] == "true"
        assert "AWS_CREDENTIAL_FILE" not in os.environ
        for session in (boto3.Session(), boto3.Session(profile_name="default")):
            assert session.get_credentials().access_key == "shakeout-dummy"
            assert (session.available_profiles, session.region_name) == (["default"], "eu-west-3")
        ask = [{"role": "user", "content": [{"text": "Hi"}]}]
        events = session.client("bedrock-runtime").converse_stream(modelId="m", messages=ask)["stream"]
        said = ["".join(e["contentBlockDelta"]["delta"]["text"] for e in events if "contentBlockDelta" in e)]
        ask = [{"role": "user", "content": "Hi"}]
        for client in (anthropic.AnthropicBedrock(), anthropic.AnthropicVertex(project_id="p", region="global", access_token="t")):
            said.append(client.messages.create(model="claude", max_tokens=9, messages=ask).content[0].text)
        said.append(ollama.chat("m", ask).message.content)
        assert said == ["Hello"] * 4, said
    """)
    own = {"HOME": str(tmp_path), "AWS_CREDENTIAL_FILE": str(tmp_path / ".aws/credentials")}
    ran = project.glance(env=own)
    assert ran.json["problem"] is None
    assert "Refused" not in ran.notes


def test_boto3_is_not_blamed_for_a_wait_that_bedrock_never_asks_for(project):
    project.scenario(script=[{"say": "Hello"}], services={})
    project.agent("""
        import boto3
        ask = [{"role": "user", "content": [{"text": "Hi"}]}]
        got = boto3.client("bedrock-runtime").converse(modelId="m", messages=ask)
        assert got["ResponseMetadata"]["RetryAttempts"] <= 1
    """)
    fault = {"kind": "long-retry-after", "at": "the plain reply"}
    assert project.replay([fault], "retry-storm")["status"] == "passed"


def test_azures_address_is_set_only_for_an_agent_that_fails_without_it(project):
    project.agent(
        "os.environ['AZURE_OPENAI_ENDPOINT']\nassert 'OLLAMA_BASE_URL' not in os.environ\nAgent().run()"
    )
    ran = project.glance()
    assert ran.json["problem"] is None
    assert "AZURE_OPENAI_ENDPOINT is not set" in ran.notes
