# Build from the project's root: docker build -f deploy/Dockerfile -t logtriage .
FROM rust:1.100-trixie AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --release --locked && install -s target/release/logtriage /logtriage

# glibc and CA certificates; every other library is linked in.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /logtriage /usr/local/bin/logtriage
USER 65532:65532
ENV LOGTRIAGE_METRICS_ADDR=0.0.0.0:9464
EXPOSE 9464
ENTRYPOINT ["logtriage"]
CMD ["run"]
