# From the top of the repository:
#   docker build -f examples/deploy/Dockerfile -t fixwin .
#   docker run -p 127.0.0.1:8080:8080 -v ./examples:/etc/fixwin -v fixwin:/var/lib/fixwin \
#     fixwin --config /etc/fixwin/github.yaml
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock README.md LICENSE ./
COPY crates crates
RUN cargo install --locked --path crates/fixwin-cli --root /built
RUN mkdir /empty

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /built/bin/fixwin /usr/local/bin/fixwin
# A new volume takes its owner from this folder.
COPY --from=build --chown=nonroot:nonroot /empty /var/lib/fixwin
VOLUME /var/lib/fixwin
# It holds the counts and the admin token, which `docker exec CONTAINER fixwin token` prints.
# Unlike --state-dir, this lets a node on Redis start with a warning if the folder is read-only.
ENV STATE_DIRECTORY=/var/lib/fixwin
# A container's loopback cannot be reached from outside it.
ENV FIXWIN_LISTEN=0.0.0.0:8080
EXPOSE 8080
ENTRYPOINT ["fixwin", "serve"]
