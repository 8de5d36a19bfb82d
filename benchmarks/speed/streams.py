"""A chat stream, as vLLM writes it: the opening, one frame for each token, and the ending."""

MODEL = "bench"
PROMPT_TOKENS = 250


def chat(number, tokens, channel, body):
    options, key = body.get("stream_options") or {}, channel.encode()
    head = (
        b'data: {"id":"chatcmpl-%032x","object":"chat.completion.chunk","created":1798218069,"model":"bench"' % number
    )
    choice = head + b',"choices":[{"index":0,"delta":{%b},"logprobs":null,"finish_reason":%b,'
    choice += b'"token_ids":null}]%b}\n\n'

    def usage(generated, wanted):
        fields = b',"usage":{"prompt_tokens":%d,"total_tokens":%d,"completion_tokens":%d}'
        return fields % (PROMPT_TOKENS, PROMPT_TOKENS + generated, generated) if wanted else b""

    running = options.get("continuous_usage_stats")
    yield choice % (b'"role":"assistant","content":""', b"null", usage(0, running))
    for generated, token in enumerate(tokens, 1):
        finish = b'"length"' if generated == len(tokens) else b"null"
        yield choice % (b'"%b":%b' % (key, token), finish, usage(generated, running))
    if options.get("include_usage"):
        yield head + b',"choices":[]%b}\n\n' % usage(len(tokens), True)
    yield b"data: [DONE]\n\n"
