FROM python:3.11-slim-bookworm AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN python -m venv /opt/askonce \
    && /opt/askonce/bin/pip install --no-cache-dir --constraint constraints.txt '.[all]'

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --user-group --no-create-home askonce \
    && install --directory --owner askonce --group askonce --mode 700 /data
COPY --from=build /opt/askonce /opt/askonce
ENV PATH=/opt/askonce/bin:$PATH ASKONCE_DATA=/data
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8642
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8642); c.request('GET', '/ready'); exit(c.getresponse().status != 200)"]
# The arguments are askonce's, unless they start a shell, as a CI runner's do.
ENTRYPOINT ["/bin/sh", "-c", "case $1 in sh|bash|/*) exec \"$@\";; esac; exec askonce \"$@\"", "askonce"]
CMD ["serve", "--host", "0.0.0.0", "--no-welcome"]
