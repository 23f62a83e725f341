# docker build -f docker/Dockerfile --build-arg PLIMSOLL_COMMIT=$(git rev-parse HEAD) -t plimsoll:0.2.0 .
ARG BUILDER=rust:1.95-bookworm

FROM ${BUILDER} AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock build.rs ./
COPY src src
COPY benches benches
ARG PLIMSOLL_COMMIT
RUN cargo build --release --locked
COPY docker/assemble.sh .
RUN sh assemble.sh target/release/plimsoll /image

FROM scratch
COPY --from=build /image /
COPY --from=build --chown=65532:65532 /image/data /data
USER 65532:65532
ENV PLIMSOLL_LISTEN=0.0.0.0:8787 \
    PLIMSOLL_ADMIN_LISTEN=0.0.0.0:8788 \
    PLIMSOLL_DATA_DIR=/data \
    PLIMSOLL_LOG_FORMAT=json
VOLUME /data
EXPOSE 8787 8788
HEALTHCHECK --interval=10s --timeout=5s CMD ["/plimsoll", "health"]
ENTRYPOINT ["/plimsoll"]
CMD ["serve"]
