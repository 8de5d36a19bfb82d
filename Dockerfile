FROM python:3.13-slim AS build
COPY pyproject.toml constraints.txt README.md /source/
COPY gateway /source/gateway
RUN python -m venv --without-pip /opt/llm-gateway \
 && pip --python /opt/llm-gateway/bin/python install --no-cache-dir --constraint /source/constraints.txt "/source[redis]"

FROM python:3.13-slim
COPY --from=build /opt/llm-gateway /opt/llm-gateway
ENV PATH=/opt/llm-gateway/bin:$PATH XDG_STATE_HOME=/var/lib
# A volume can be written under --read-only too, and a new one takes this folder's owner.
RUN install -d -m 700 -o 65532 -g 65532 /var/lib/llm-gateway
VOLUME /var/lib/llm-gateway
USER 65532:65532
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=5s \
  CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080); c.request('GET', '/health'); assert c.getresponse().status == 200"]
ENTRYPOINT ["llm-gateway"]
CMD ["serve", "--config", "/etc/llm-gateway/config.yaml", "--host", "0.0.0.0"]
