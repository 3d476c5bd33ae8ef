
/* The card, the status, the metrics and the catalogue follow these tables. */


#include "route/ngx_http_a2a_route_conf.h"
#include "skill/conductor/ngx_http_a2a_conductor.h"
#include "skill/ngx_http_a2a_executors.h"
#include "skill/report/ngx_http_a2a_reporting.h"


const ngx_http_a2a_executor_t *const ngx_http_a2a_executors[] = {
    [NGX_HTTP_A2A_CONDUCTOR] = &ngx_http_a2a_conductor_executor,
    [NGX_HTTP_A2A_DIRECTIVE_SKILLS] = NULL,
};


const ngx_http_a2a_builtin_t ngx_http_a2a_builtins[] = {

    { ngx_string("smart-routing"), ngx_string("Smart Request Routing"),
      ngx_string("Answers a prompt with the best available model, falls back "
                 "when one fails, and reports the route and the cost."),
      ngx_string("routing,llm,optimization,fallback"),
      ngx_string("Explain what a reverse proxy does, in two sentences."),
      ngx_string("text/*,application/json,image/*"), ngx_http_a2a_route_usable,
      &ngx_http_a2a_llm_executor },

    { ngx_string("quota-management"), ngx_string("Quota & Cost Management"),
      ngx_string("Reports the quota that each provider has left, ranks "
                 "providers by it, and suggests free combos."),
      ngx_string("quota,cost,monitoring,budget"),
      ngx_string("Which provider has the most quota left?"),
      ngx_string("text/plain"), ngx_http_a2a_route_usable,
      &ngx_http_a2a_quota_executor },

    { ngx_string("provider-discovery"), ngx_string("Provider Discovery"),
      ngx_string("Lists the providers that have a capability, with their "
                 "health, free tier and authentication."),
      ngx_string("providers,discovery,capabilities,health"),
      ngx_string("Which providers can read images?"), ngx_string("text/plain"),
      ngx_http_a2a_route_usable, &ngx_http_a2a_discovery_executor },

    { ngx_string("cost-analysis"), ngx_string("Cost Analysis"),
      ngx_string("Breaks spending down by provider and model, and estimates "
                 "this conversation on each model."),
      ngx_string("cost,usage,analytics,optimization"),
      ngx_string("What did I spend this week?"), ngx_string("text/plain"),
      ngx_http_a2a_route_usable, &ngx_http_a2a_cost_executor },

    { ngx_string("health-report"), ngx_string("Health Report"),
      ngx_string(
          "Reports breakers, cooldowns, lockouts and latency, as measured."),
      ngx_string("health,monitoring,resilience,telemetry"),
      ngx_string("Is any provider degraded?"), ngx_string("text/plain"),
      ngx_http_a2a_route_usable, &ngx_http_a2a_health_executor },

    { ngx_string("list-capabilities"), ngx_string("List Capabilities"),
      ngx_string("Lists the skills, API areas and configuration of this agent, "
                 "each with a SKILL.md."),
      ngx_string("discovery,capabilities"), ngx_string("What can you do?"),
      ngx_string("text/plain"), NULL, &ngx_http_a2a_capabilities_executor },

    { ngx_null_string, ngx_null_string, ngx_null_string, ngx_null_string,
      ngx_null_string, ngx_null_string, NULL, NULL }
};
