# An Ingress for the Service `app`, limited by the Service `fixwin` on port 8080.
#
# auth-url alone limits, but a refused client gets a bare 403. The two snippets give it fixwin's status,
# headers and body. They need `allow-snippet-annotations: "true"` and `annotations-risk-level: Critical`
# in the controller's ConfigMap, which lets whoever can write an Ingress configure nginx.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: app
  annotations:
    nginx.ingress.kubernetes.io/auth-url: http://fixwin.default.svc.cluster.local:8080/v1/auth/ingress-nginx
    nginx.ingress.kubernetes.io/configuration-snippet: |
      auth_request_set $fixwin_limit     $upstream_http_x_ratelimit_limit;
      auth_request_set $fixwin_used      $upstream_http_x_ratelimit_used;
      auth_request_set $fixwin_remaining $upstream_http_x_ratelimit_remaining;
      auth_request_set $fixwin_reset     $upstream_http_x_ratelimit_reset;
      auth_request_set $fixwin_resource  $upstream_http_x_ratelimit_resource;
      auth_request_set $fixwin_retry     $upstream_http_retry_after;
      auth_request_set $fixwin_again     $upstream_http_x_should_retry;
      auth_request_set $fixwin_cache     $upstream_http_cache_control;
      auth_request_set $fixwin_challenge $upstream_http_www_authenticate;
      auth_request_set $fixwin_origin    $upstream_http_access_control_allow_origin;
      auth_request_set $fixwin_cookies   $upstream_http_access_control_allow_credentials;
      auth_request_set $fixwin_exposed   $upstream_http_access_control_expose_headers;
      auth_request_set $fixwin_grpc      $upstream_http_grpc_status;
      auth_request_set $fixwin_grpc_text $upstream_http_grpc_message;
      auth_request_set $fixwin_status    $upstream_http_x_fixwin_status;
      auth_request_set $fixwin_type      $upstream_http_x_fixwin_content_type;
      auth_request_set $fixwin_body      $upstream_http_x_fixwin_body;
      add_header x-ratelimit-limit     $fixwin_limit     always;
      add_header x-ratelimit-used      $fixwin_used      always;
      add_header x-ratelimit-remaining $fixwin_remaining always;
      add_header x-ratelimit-reset     $fixwin_reset     always;
      add_header x-ratelimit-resource  $fixwin_resource  always;
      error_page 403 = @refused;
    # Only one Ingress of a host may have this one.
    nginx.ingress.kubernetes.io/server-snippet: |
      location @refused {
          types {}
          default_type "";
          add_header x-ratelimit-limit                $fixwin_limit     always;
          add_header x-ratelimit-used                 $fixwin_used      always;
          add_header x-ratelimit-remaining            $fixwin_remaining always;
          add_header x-ratelimit-reset                $fixwin_reset     always;
          add_header x-ratelimit-resource             $fixwin_resource  always;
          add_header retry-after                      $fixwin_retry     always;
          add_header x-should-retry                   $fixwin_again     always;
          add_header cache-control                    $fixwin_cache     always;
          add_header www-authenticate                 $fixwin_challenge always;
          add_header access-control-allow-origin      $fixwin_origin    always;
          add_header access-control-allow-credentials $fixwin_cookies   always;
          add_header access-control-expose-headers    $fixwin_exposed   always;
          add_header grpc-status                      $fixwin_grpc      always;
          add_header grpc-message                     $fixwin_grpc_text always;
          add_header content-type                     $fixwin_type      always;
          # `return` takes no variable for its status. Add a line for any other that your policy names.
          if ($fixwin_status = 400) { return 400 $fixwin_body; }
          if ($fixwin_status = 401) { return 401 $fixwin_body; }
          if ($fixwin_status = 402) { return 402 $fixwin_body; }
          if ($fixwin_status = 403) { return 403 $fixwin_body; }
          if ($fixwin_status = 503) { return 503 $fixwin_body; }
          if ($fixwin_status) { return 429 $fixwin_body; }
          # nginx itself refused, as with `deny`.
          return 403 "";
      }
spec:
  ingressClassName: nginx
  rules:
    - host: api.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: { service: { name: app, port: { number: 3000 } } }
