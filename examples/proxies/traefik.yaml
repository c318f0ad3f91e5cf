# Traefik's dynamic configuration. fixwin is on port 8080 and the application on 3000.
#
#   traefik --entrypoints.web.address=127.0.0.1:8000 --providers.file.filename=traefik.yaml
http:
  middlewares:
    fixwin:
      forwardAuth:
        address: http://127.0.0.1:8080/v1/auth
        # Traefik then overwrites whatever X-Forwarded-* headers the client sent.
        trustForwardHeader: false
  routers:
    app:
      rule: PathPrefix(`/`)
      middlewares: [fixwin]
      service: app
  services:
    app:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
