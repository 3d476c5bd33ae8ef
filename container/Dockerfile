# From the top of the checkout: docker build -f container/Dockerfile -t nginx-a2a .

# Both stages start here, as a module loads only in the nginx it was built for.
FROM debian:12-slim AS base
RUN apt-get update \
 && apt-get install -y --no-install-recommends \
        nginx ca-certificates libjansson4 libhiredis0.14 \
 && rm -rf /var/lib/apt/lists/*

FROM base AS build
RUN apt-get update \
 && apt-get install -y --no-install-recommends \
        make gcc libc6-dev nginx-dev libjansson-dev libhiredis-dev \
        libssl-dev libpcre2-dev zlib1g-dev
COPY . /src
RUN make -C /src install DESTDIR=/out CFLAGS=-O2

FROM base
COPY --from=build /out/usr/lib/nginx/modules /usr/lib/nginx/modules
COPY container/nginx.conf /etc/nginx/nginx.conf
USER 33:33
EXPOSE 8080
STOPSIGNAL SIGQUIT
CMD ["nginx", "-e", "stderr", "-g", "daemon off;"]
