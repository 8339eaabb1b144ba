FROM python:3.12-slim AS build
# "cluster" adds Dask and S3, "onnx" the ONNX export, and "tracing" OpenTelemetry's SDK.
ARG EXTRAS="[cluster,onnx,tracing]"
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY alembic alembic
COPY app app
COPY client client
COPY models_core models_core
RUN python -m venv /opt/linserve \
    && /opt/linserve/bin/pip install --no-cache-dir --no-compile -c constraints.txt ".${EXTRAS}"
# What is never loaded: the libraries' tests and C sources, Arrow Flight, and every AWS service
# but S3 and those that give it credentials. The rest is compiled now, as its user cannot write here.
RUN cd /opt/linserve/lib/python*/site-packages \
    && find . -depth -type d -name tests -exec rm -r {} + \
    && find . -type f -regex '.*\.\(c\|cpp\|h\|pxd\|pxi\|pyx\)' -delete \
    && rm -rf onnx/backend/test pyarrow/*flight* \
    && find . -maxdepth 3 -type d -path './botocore/data/*' \
        ! -name s3 ! -name sts ! -name 'sso*' ! -name signin -exec rm -r {} + \
    && /opt/linserve/bin/python -m compileall -q -j 0 .

FROM python:3.12-slim
RUN useradd --create-home --uid 10001 linserve && install -d -o linserve -g linserve /data
COPY --from=build /opt/linserve /opt/linserve
ENV PATH=/opt/linserve/bin:$PATH LINSERVE_DATA_DIR=/data
# Under `--read-only`, only the volume can hold the reports' fonts and the compiled loops.
ENV MPLCONFIGDIR=/data/cache/matplotlib NUMBA_CACHE_DIR=/data/cache/numba
USER linserve
WORKDIR /data
# Docker copies /data into a new volume, so a first start finds the scoring kernel compiled.
RUN ["python", "-c", "from models_core.scoring.scorer import load_kernel; load_kernel()"]
VOLUME /data
EXPOSE 8000
# An empty ProxyHandler keeps the check away from any proxy that the environment names.
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/health/ready')"]
CMD ["linserve", "serve", "--host", "0.0.0.0"]
