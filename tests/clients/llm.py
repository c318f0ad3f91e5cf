"""Usage: llm.py VENDOR PROVIDER_URL PROXY_URL API_URL WINDOW_SECONDS. Calls a model with the vendor's
own client and its default options, and prints as JSON what it saw and what it was charged.
"""

import json
import sys
import time

import urllib3

vendor, provider, proxy, api, window = sys.argv[1:]
MODEL = "big-1"


def messages(prompt):
    return [{"role": "user", "content": prompt}]


def chat(client, prompt):
    return [client.chat.completions.create(model=MODEL, messages=messages(prompt))]


def chat_stream(client, prompt, **options):
    return client.chat.completions.create(model=MODEL, messages=messages(prompt), stream=True, **options)


def chat_stream_with_usage(client, prompt):
    return chat_stream(client, prompt, stream_options={"include_usage": True})


def response(client, prompt):
    return [client.responses.create(model=MODEL, input=prompt)]


def response_stream(client, prompt):
    return client.responses.create(model=MODEL, input=prompt, stream=True)


def message(client, prompt):
    return [client.messages.create(model=MODEL, max_tokens=99, messages=messages(prompt))]


def message_stream(client, prompt):
    return client.messages.create(model=MODEL, max_tokens=99, messages=messages(prompt), stream=True)


def message_stream_that_repeats_its_input(client, prompt):
    return message_stream(client, f"{prompt}, and repeat the input")


def content(client, prompt):
    return [client.models.generate_content(model=MODEL, contents=prompt)]


def content_stream(client, prompt):
    return client.models.generate_content_stream(model=MODEL, contents=prompt)


if vendor == "anthropic":
    from anthropic import Anthropic, RateLimitError as Refusal

    CALLS = [message, message_stream_that_repeats_its_input, message_stream]
elif vendor == "google":
    from google.genai import Client
    from google.genai.errors import ClientError as Refusal

    CALLS = [content, content_stream]
else:
    from openai import AzureOpenAI, OpenAI, RateLimitError as Refusal

    CALLS = [chat, response, response_stream, chat_stream_with_usage, chat_stream]


def connect(url, key):
    if vendor == "anthropic":
        return Anthropic(base_url=url, api_key=key)
    if vendor == "google":
        return Client(api_key=key, http_options={"base_url": url})
    if vendor == "azure":
        return AzureOpenAI(azure_endpoint=url, api_key=key, api_version="2025-04-01-preview")
    return OpenAI(base_url=f"{url}/v1", api_key=key)


def seen(call, url, key, prompt="hello"):
    client = connect(url, key)
    return [it.model_dump_json(exclude_unset=True, exclude={"sdk_http_response"}) for it in call(client, prompt)]


def post(route, key, **body):
    return urllib3.request("POST", api + route, json={"attributes": {"auth.token": key}, **body}).json()


def charged(key):
    used = {rule["name"]: rule["used"] for rule in post("/v1/peek", key)["rules"]}
    return [used["all-tokens"], used["budget"]]


result = {"direct": [], "proxied": [], "charged": []}
for call in CALLS:
    result["direct"].append(seen(call, provider, call.__name__))
    result["proxied"].append(seen(call, proxy, call.__name__))
    result["charged"].append(charged(call.__name__))

stream = CALLS[-1]
post("/v1/check", "broke", meters={"money": 50_000_000, "tokens": 0})
try:
    seen(stream, proxy, "broke")
except Refusal as refusal:
    result["refused_by"] = refusal.response.headers["x-ratelimit-resource"]

# Google's client does not retry by default. The others wait as long as Retry-After says.
if vendor != "google":
    time.sleep(int(window) - time.time() % int(window) + 0.02)
    seen(stream, proxy, "spender", "spend it all")
    seen(stream, proxy, "spender")
    result["spent"] = charged("spender")[0]
print(json.dumps(result))
