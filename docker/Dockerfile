FROM python:3.12-slim

ENV PYTHONUNBUFFERED=1 NUMBA_CACHE_DIR=/var/cache/excite MPLCONFIGDIR=/tmp/matplotlib

RUN useradd --system --uid 10001 --create-home excite \
    && install -d -o excite /data /var/cache/excite

COPY . /src
RUN pip install --no-cache-dir /src

USER 10001
# Compile now, so that a container on the same kind of processor starts at once.
RUN python -c "from excite_solvers.online.warmup import warm_up; warm_up(print)"

ENV EXCITE_HOST=0.0.0.0 EXCITE_DATA=/data
EXPOSE 8750
HEALTHCHECK --interval=10s --timeout=5s --start-period=180s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8750/healthz')"]
ENTRYPOINT ["excite"]
CMD ["serve"]
