# From the project's root: docker build -f deploy/Dockerfile -t belfry .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --profile dist --locked

# Jobs run in the agent's container, so build on this image to add what they need.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/belfry belfry
COPY --from=build /source/target/dist/belfry /usr/local/bin/belfry
USER 10001
WORKDIR /var/lib/belfry
EXPOSE 8899
ENTRYPOINT ["belfry"]
# A published port does not reach loopback. So it needs a password: docker run -p 8899:8899 -e BELFRY_AUTH_PASSWORD=... belfry
CMD ["scheduler", "--set=http_bind=0.0.0.0"]
