openapi: 3.1.0
info:
  title: ngx_http_a2a_module management API
  version: 0.2.0
  description: >-
    Status, tasks, providers, usage and metrics of one agent. management.md has
    examples and limits, and security.md the access rules. Every route but
    /status, /metrics and /dashboard answers an unknown parameter with BadQuery.
  license: { name: BSD-2-Clause, identifier: BSD-2-Clause }

servers:
  - url: "{origin}{management}"
    variables:
      origin: { default: "http://127.0.0.1:20128" }
      management:
        default: /api/a2a
        description: >-
          /api/a2a for an agent at server level, the location's path and /api
          for one in a location, or what a2a_management says.

security:
  - key: []

paths:
  /status:
    get:
      operationId: getStatus
      summary: Whether the agent works, and its counts of tasks
      security: []
      responses:
        "200":
          description: The agent is `ok`, `degraded` or `disabled`.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Status" }
        "503":
          description: The store is down; `tasks` is null and `error` says why.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Status" }

  /whoami:
    get:
      operationId: whoami
      summary: Who the request's credential belongs to, and what it may do
      description: The scope `invoke` is enough.
      responses:
        "200":
          description: The caller.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Caller" }
        "400": { $ref: "#/components/responses/BadQuery" }
        "401": { $ref: "#/components/responses/Refusal" }
        "403": { $ref: "#/components/responses/Refusal" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /tasks:
    get:
      operationId: listTasks
      summary: Whole tasks, newest first
      description: >-
        A page ends early with the task that takes it past 4 MB of stored
        data, so follow `nextCursor`, or advance `offset` by the number of tasks
        received. `status` and `since` are other names for `state` and `from`.
      parameters:
        - name: state
          in: query
          description: An unknown state is ignored.
          schema: { $ref: "#/components/schemas/State" }
        - $ref: "#/components/parameters/Skill"
        - $ref: "#/components/parameters/Owner"
        - $ref: "#/components/parameters/Context"
        - $ref: "#/components/parameters/From"
        - $ref: "#/components/parameters/To"
        - $ref: "#/components/parameters/Cursor"
        - name: limit
          in: query
          description: Held within 1 and 200.
          schema: { type: integer, default: 50 }
        - name: offset
          in: query
          description: A negative one counts as 0.
          schema: { type: integer, default: 0 }
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Page"
                unevaluatedProperties: false
                required: [tasks]
                properties:
                  tasks: { type: array, items: { $ref: "#/components/schemas/Task" } }
        "400": { $ref: "#/components/responses/BadQuery" }
        "401": { $ref: "#/components/responses/Refusal" }
        "403": { $ref: "#/components/responses/Refusal" }
        "503": { $ref: "#/components/responses/Unavailable" }

    post:
      operationId: delegateTask
      summary: Hand a job to the Conductor hub
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Delegation" }
      responses:
        "201":
          description: The hub took the job.
          content:
            application/json:
              schema:
                type: object
                required: [conductor_task_id, state]
                properties:
                  conductor_task_id: { type: string, description: Works in get and cancel. }
                  state: { $ref: "#/components/schemas/State" }
                  task_id: { type: string, format: uuid, description: The id of the job's task in nginx. }
                  note: { type: string }
        "401": { $ref: "#/components/responses/Refusal" }
        "403": { $ref: "#/components/responses/Refusal" }
        default:
          description: >-
            400 for a bad body, 429 if the caller is at a limit, 502 if the hub
            refused the agent's token, 503 if there is no hub or it does not
            answer, or any other status with which the hub refused.
          content:
            application/json:
              schema:
                anyOf:
                  - $ref: "#/components/schemas/Error"
                  - $ref: "#/components/schemas/QueryError"

  /tasks/history:
    get:
      operationId: listHistory
      summary: Retained tasks without their content, newest first
      parameters:
        - name: state
          in: query
          schema: { $ref: "#/components/schemas/State" }
        - $ref: "#/components/parameters/Skill"
        - $ref: "#/components/parameters/Owner"
        - $ref: "#/components/parameters/Context"
        - $ref: "#/components/parameters/From"
        - $ref: "#/components/parameters/To"
        - $ref: "#/components/parameters/Cursor"
        - name: limit
          in: query
          description: More than 500 counts as 500.
          schema: { type: integer, minimum: 1, default: 100 }
        - name: offset
          in: query
          schema: { type: integer, minimum: 0, default: 0 }
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Page"
                unevaluatedProperties: false
                required: [tasks]
                properties:
                  tasks: { type: array, items: { $ref: "#/components/schemas/HistoryItem" } }
        "400": { $ref: "#/components/responses/BadQuery" }
        "401": { $ref: "#/components/responses/Refusal" }
        "403": { $ref: "#/components/responses/Refusal" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /tasks/{id}:
    get:
      operationId: getTask
      summary: One task
      parameters:
        - $ref: "#/components/parameters/Id"
      responses:
        "200":
          description: The task.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [task, conversation]
                properties:
                  task: { $ref: "#/components/schemas/Task" }
                  conversation:
                    description: Every message of the caller and the agent, oldest first.
                    type: array
                    items: { $ref: "#/components/schemas/Said" }
                  canceledBy: { $ref: "#/components/schemas/Actor" }
                  steps:
                    description: Its calls of tools, if any. Only for the scopes `read` and `manage`.
                    type: array
                    items: { $ref: "#/components/schemas/Step" }
                  approval: { $ref: "#/components/schemas/Approval" }
                  calling:
                    description: The model call under way, if it is made on this host.
                    type: object
                    additionalProperties: false
                    required: [provider, since]
                    properties:
                      provider: { type: string }
                      model: { type: string }
                      since: { $ref: "#/components/schemas/Time" }
        "400": { $ref: "#/components/responses/BadQuery" }
        "401": { $ref: "#/components/responses/Refusal" }
        "403": { $ref: "#/components/responses/Refusal" }
        "404": { $ref: "#/components/responses/Missing" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /tasks/{id}/cancel:
    post:
      operationId: cancelTask
      summary: Cancel a task and close its upstream connection
      parameters:
        - $ref: "#/components/parameters/Id"
      responses:
        "200":
          description: The task is cancelled.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [task]
                properties:
                  task:
                    type: object
                    additionalProperties: false
                    required: [id, state]
                    properties:
                      id: { type: string }
                      state: { const: cancelled }
        "400":
          description: The task has already finished, or the query has a parameter.
          content:
            application/json:
              schema:
                anyOf:
                  - $ref: "#/components/schemas/Error"
                  - $ref: "#/components/schemas/QueryError"
        "401": { $ref: "#/components/responses/Refusal" }
        "403": { $ref: "#/components/responses/Refusal" }
        "404": { $ref: "#/components/responses/Missing" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /tasks/{id}/approve:
    post:
      operationId: approveTask
      summary: Approve or decline the tool calls that a task waits with
      description: Needs the scope `manage`, whatever `a2a_require_login` says.
      parameters:
        - $ref: "#/components/parameters/Id"
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [approved]
              properties:
                approved: { type: boolean }
                ids:
                  description: The ids in the `approval` that was read. Without them, whatever waits is decided.
                  type: array
                  minItems: 1
                  items: { type: string }
      responses:
        "200":
          description: The decision is stored, and the task goes on.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [task]
                properties:
                  task:
                    type: object
                    additionalProperties: false
                    required: [id, state]
                    properties:
                      id: { type: string }
                      state: { $ref: "#/components/schemas/State" }
        "401": { $ref: "#/components/responses/Refusal" }
        "403": { $ref: "#/components/responses/Refusal" }
        "404": { $ref: "#/components/responses/Missing" }
        "409":
          description: The task waits for no approval or for another, or can no longer go on.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Error" }
        "503": { $ref: "#/components/responses/Unavailable" }
        default:
          description: The body or query is invalid (400), the body is not JSON (415), or the task's owner is at a limit (429).
          content:
            application/json:
              schema:
                anyOf:
                  - $ref: "#/components/schemas/Error"
                  - $ref: "#/components/schemas/QueryError"

  /traffic:
    get:
      operationId: getTraffic
      summary: How many tasks were created in each of the latest 20 steps
      responses:
        "200":
          description: The steps, oldest first; the last is still under way.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Traffic" }
        "400": { $ref: "#/components/responses/BadQuery" }
        "401": { $ref: "#/components/responses/Refusal" }
        "403": { $ref: "#/components/responses/Refusal" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /usage:
    get:
      operationId: getUsage
      summary: Calls, tokens and cost by day, provider, model and owner
      parameters:
        - name: days
          in: query
          description: Days in UTC that end with `to`. Not with `from`.
          schema: { type: integer, minimum: 1, maximum: 366, default: 30 }
        - name: from
          in: query
          description: The first day.
          schema: { $ref: "#/components/schemas/Day" }
        - name: to
          in: query
          description: The last day; today by default.
          schema: { $ref: "#/components/schemas/Day" }
        - name: by
          in: query
          description: Gives each owner rows of its own.
          schema: { const: owner }
        - $ref: "#/components/parameters/Owner"
        - $ref: "#/components/parameters/Cursor"
      responses:
        "200":
          description: The ledger's rows, ordered by day, owner, provider and model.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Usage" }
        "400": { $ref: "#/components/responses/BadQuery" }
        "401": { $ref: "#/components/responses/Refusal" }
        "403": { $ref: "#/components/responses/Refusal" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /providers:
    get:
      operationId: listProviders
      summary: Health, quotas and models, as this nginx has seen them
      responses:
        "200":
          description: The gateway, if any, and the providers that the agent may use.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [providers]
                properties:
                  providers: { type: array, items: { $ref: "#/components/schemas/Provider" } }
        "400": { $ref: "#/components/responses/BadQuery" }
        "401": { $ref: "#/components/responses/Refusal" }
        "403": { $ref: "#/components/responses/Refusal" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /metrics:
    get:
      operationId: getMetrics
      summary: Metrics for Prometheus; monitoring.md lists them
      responses:
        "200":
          description: Also while the store is down.
          content:
            text/plain:
              schema: { type: string }
        "401": { $ref: "#/components/responses/Refusal" }
        "403": { $ref: "#/components/responses/Refusal" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /dashboard:
    get:
      operationId: getDashboard
      summary: The dashboard, a static page that calls the routes above
      security: []
      responses:
        "200":
          description: The page.
          content:
            text/html:
              schema: { type: string }

  /healthz:
    servers: &endpoint
      - url: "{origin}{endpoint}"
        variables:
          origin: { default: "http://127.0.0.1:20128" }
          endpoint:
            default: /a2a
            description: /a2a for an agent at server level, or the path of its location.
    get:
      operationId: getReadiness
      summary: Whether this worker can take tasks
      description: >-
        It lies below the A2A endpoint, and is served even with
        `a2a_management off`. containers.md describes it.
      security: []
      responses:
        "200":
          description: The store answered the worker's latest poll.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [status]
                properties:
                  status: { const: ok }
        "503":
          description: The store is down, the worker is shutting down, or the server has `a2a off`.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [status]
                properties:
                  status: { enum: [store_down, leaving, disabled] }

  /mcp:
    servers: *endpoint
    post:
      operationId: mcp
      summary: The agent's skills as MCP tools, with `a2a_mcp on`
      description: >-
        MCP's Streamable HTTP, under the access rules of the A2A endpoint and
        not those of management. mcp.md describes it.
      requestBody:
        required: true
        content:
          application/json:
            schema: { type: object, required: [jsonrpc], description: One JSON-RPC message. }
      responses:
        "200":
          description: >-
            The response. That of a call is the last event of a stream if Accept
            names text/event-stream.
          content:
            application/json:
              schema: { type: object, required: [jsonrpc, id] }
            text/event-stream:
              schema: { type: string }
        "202":
          description: A notification, or the result of a form, was taken.
        default:
          description: >-
            400 for a bad message, header or revision; 401 without a valid
            credential; 403 for too low a scope or a foreign Origin; 404 for an
            unknown session or, in 2026-07-28, method; 415 for a body of another
            type; 429 or 503 at a limit, and 503 while the store is down.
          content:
            application/json:
              schema: { type: object, required: [error] }

components:
  securitySchemes:
    key:
      type: http
      scheme: bearer
      description: >-
        An a2a_key, or an access token that a2a_jwt accepts, whose grant has the
        scope `manage`, or `read` for GET. A caller whom a2a_identity admits
        needs the same scope, and sends whatever nginx's own login asks for.

  parameters:
    Id:
      name: id
      in: path
      required: true
      schema: { type: string }
    Owner:
      name: owner
      in: query
      description: As in the task object, such as `key:ann`.
      schema: { type: string }
    Context:
      name: contextId
      in: query
      schema: { type: string }
    From:
      name: from
      in: query
      description: The earliest `createdAt`, in RFC 3339; a date alone is its start in UTC.
      schema: { type: string }
    To:
      name: to
      in: query
      description: The latest `createdAt`, in RFC 3339; a date alone is its end in UTC.
      schema: { type: string }
    Cursor:
      name: cursor
      in: query
      description: The `nextCursor` of the page before, with the same other parameters.
      schema: { type: string }
    Skill:
      name: skill
      in: query
      description: A skill's id. Any skill of a2a_pass's remote gives the tasks of all of them.
      schema: { type: string }

  responses:
    Refusal:
      description: No valid credential (401), or one whose scope is too low (403).
      headers:
        X-Request-Id:
          description: Repeats `correlation_id`.
          schema: { type: string }
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [error]
            properties:
              error:
                type: object
                additionalProperties: false
                required: [code, message, correlation_id, detail]
                properties:
                  code: { enum: [AUTH_001, AUTH_SCOPE] }
                  message: { enum: [Authentication required, Invalid management token] }
                  correlation_id: { type: string, format: uuid }
                  detail: { type: string }
                  hint:
                    description: What to do, if the agent has no credential that would be admitted.
                    type: string
    BadQuery:
      description: A parameter is wrong, unknown or repeated; the message names it.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/QueryError" }
    Missing:
      description: There is no such task, or it is someone else's.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    Unavailable:
      description: >-
        The store is down, the keys of a token's issuer have never been fetched,
        or the route needs an agent that is not disabled.
      headers:
        Retry-After:
          schema: { type: integer }
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }

  schemas:
    Count: { type: integer, minimum: 0 }
    CountOrNull: { type: [integer, "null"], minimum: 0, description: Null if unknown. }
    Dollars: { type: [number, "null"], minimum: 0, description: US dollars; null if unknown. }
    Day: { type: string, format: date }

    Time:
      type: string
      format: date-time
      pattern: &time '^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z$'

    TimeOrNull: { type: [string, "null"], format: date-time, pattern: *time }

    State:
      description: What A2A calls rejected is `failed` here.
      enum: [submitted, working, input-required, auth-required, completed, failed, cancelled]

    Error:
      type: object
      additionalProperties: false
      required: [error]
      properties:
        error: { type: string }

    QueryError:
      type: object
      additionalProperties: false
      required: [error]
      properties:
        error:
          type: object
          additionalProperties: false
          required: [message, type, code]
          properties:
            message: { type: string }
            type: { const: invalid_request_error }
            code: { const: bad_request }

    Status:
      type: object
      additionalProperties: false
      required: [status, online, enabled, tasks, agent, capabilities, skills, defaultSkill, paths]
      properties:
        status: { enum: [ok, degraded, disabled, unavailable] }
        online: { type: boolean }
        enabled: { type: boolean }
        error: { type: string }
        tasks:
          type: [object, "null"]
          additionalProperties: false
          required: [counts, total, activeStreams, lastTaskAt]
          properties:
            counts:
              type: object
              description: The other states appear only while a task is in them.
              required: [submitted, working, completed, failed, cancelled]
              propertyNames: { $ref: "#/components/schemas/State" }
              additionalProperties: { $ref: "#/components/schemas/Count" }
            total: { $ref: "#/components/schemas/Count" }
            activeStreams: { $ref: "#/components/schemas/Count", description: On this host. }
            lastTaskAt: { $ref: "#/components/schemas/TimeOrNull" }
        agent:
          type: [object, "null"]
          required: [name, description, version, url]
          additionalProperties: { type: string }
        capabilities:
          type: [object, "null"]
          required: [streaming, pushNotifications]
        skills:
          type: array
          description: As on the agent card.
          items: { type: object, required: [id, name, description, tags] }
        defaultSkill:
          type: [string, "null"]
          description: Takes the sends that name none. That of a2a_pass may not be in `skills`.
        paths:
          type: object
          description: As nginx sees them; the root is the empty string.
          additionalProperties: false
          required: [endpoint, management]
          properties:
            endpoint: { type: string }
            management: { type: string }

    Page:
      type: object
      required: [total, limit, offset]
      properties:
        total: { $ref: "#/components/schemas/Count", description: Matches before paging. }
        limit: { $ref: "#/components/schemas/Count" }
        offset: { $ref: "#/components/schemas/Count" }
        nextCursor: { type: string, description: "Only if a page follows, and the request had no `offset`." }

    Caller:
      type: object
      additionalProperties: false
      required: [owner, name, kind, scope, management, expiresAt, limits]
      properties:
        owner: { type: [string, "null"], description: As in the tasks that it sends. }
        name: { type: [string, "null"], description: As in $a2a_caller. }
        kind: { enum: [key, identity, jwt, bearer, none] }
        scope: { enum: [invoke, read, manage] }
        management: { type: boolean, description: Whether the other routes admit it. }
        expiresAt: { $ref: "#/components/schemas/TimeOrNull", description: That of a token. }
        limits:
          description: Each is null if there is no such limit.
          type: object
          additionalProperties: false
          required: [budget, rate, models, skills]
          properties:
            budget:
              type: [object, "null"]
              additionalProperties: false
              required: [amount, period]
              properties:
                amount: { $ref: "#/components/schemas/Dollars" }
                period: { enum: [day, month] }
            rate:
              type: [object, "null"]
              additionalProperties: false
              required: [sends, periodSeconds]
              properties:
                sends: { $ref: "#/components/schemas/Count" }
                periodSeconds: { $ref: "#/components/schemas/Count" }
            models: { type: [array, "null"], items: { type: string } }
            skills: { type: [array, "null"], items: { type: string } }

    Actor:
      description: >-
        `caller` for the task's owner, or an operator in the form of `owner`.
        Those who see only their own tasks get `operator` in place of the name.
      type: string

    Said:
      type: object
      additionalProperties: false
      required: [timestamp, role, message]
      properties:
        timestamp: { $ref: "#/components/schemas/Time" }
        role: { type: string, description: "`user`, `agent`, or a chat's own, such as `system`." }
        state: { $ref: "#/components/schemas/State", description: That of the status which carried it. }
        by: { $ref: "#/components/schemas/Actor", description: Only on an operator's decision. }
        message: { type: object, required: [messageId, role, parts], description: As in A2A 1.0. }

    Message:
      type: object
      required: [role, content]
      properties:
        role: { type: string }
        content: { type: string }
        parts: { type: array, description: "A2A 1.0 parts, if the message has more than text." }

    Task:
      type: object
      additionalProperties: false
      required:
        [id, skill, state, input, artifacts, events, metadata, createdAt, updatedAt, expiresAt]
      properties:
        id: { type: string, format: uuid }
        skill: { type: string }
        state: { $ref: "#/components/schemas/State" }
        owner: { type: string, description: Absent if the sender had no credential. }
        contextId: { type: string }
        approval: { $ref: "#/components/schemas/Approval", description: Only in a list; get has it beside the task. }
        steps:
          description: Only in a list, while the task is `input-required`.
          type: array
          items: { $ref: "#/components/schemas/Step" }
        input:
          type: object
          required: [skill, messages]
          properties:
            skill: { type: string }
            messages: { type: array, items: { $ref: "#/components/schemas/Message" } }
            metadata: { type: object }
        artifacts:
          type: array
          items:
            type: object
            required: [type, content]
            properties:
              type: { enum: [text, json, file, url, error] }
              content: { type: string, description: "Text, JSON text, base64, a URL or a cause." }
              filename: { type: string }
              mediaType: { type: string }
        events:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [timestamp, state]
            properties:
              timestamp: { $ref: "#/components/schemas/Time" }
              state: { $ref: "#/components/schemas/State" }
              message: { type: string }
        metadata: { type: object, description: The request's. }
        skillMetadata: { type: object, description: "The skill's, such as the routing trace." }
        createdAt: { $ref: "#/components/schemas/Time" }
        updatedAt: { $ref: "#/components/schemas/Time" }
        expiresAt: { $ref: "#/components/schemas/Time" }

    Step:
      type: object
      additionalProperties: false
      required: [id, tool, outcome]
      properties:
        id: { type: string }
        tool: { type: string }
        outcome:
          enum: [pending, awaiting_approval, running, input_required, completed, failed, declined, invalid, unknown, canceled]
        started_at: { $ref: "#/components/schemas/TimeOrNull" }
        duration_ms: { $ref: "#/components/schemas/CountOrNull" }
        args: { description: The model's arguments; a string if they were not JSON. }
        result: { type: [string, "null"], description: The text that the model was given. }
        decided_by: { type: [string, "null"], description: "Who approved or declined the call: `caller` or an operator." }
        steps:
          description: The calls that this tool made in its turn.
          type: array
          items: { $ref: "#/components/schemas/Step" }

    Approval:
      description: The calls that wait for a decision. Only for the scopes `read` and `manage`.
      type: object
      additionalProperties: false
      required: [by, tools]
      properties:
        by: { enum: [caller, manage] }
        tools:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [id, name, args]
            properties:
              id: { type: string }
              name: { type: string }
              args: {}

    HistoryItem:
      type: object
      additionalProperties: false
      required: [id, state, skill, createdAt, updatedAt, completedAt]
      properties:
        id: { type: string, format: uuid }
        state: { $ref: "#/components/schemas/State" }
        skill: { type: string }
        owner: { type: string, description: Absent if the sender had no credential. }
        contextId: { type: string }
        createdAt: { $ref: "#/components/schemas/Time" }
        updatedAt: { $ref: "#/components/schemas/Time" }
        completedAt: { $ref: "#/components/schemas/TimeOrNull" }

    Delegation:
      type: object
      required: [messages, metadata]
      properties:
        skill: { type: string, default: conductor }
        messages: { type: array, minItems: 1, items: { $ref: "#/components/schemas/Message" } }
        metadata:
          type: object
          required: [conductor]
          properties:
            conductor:
              type: object
              required: [repo]
              properties:
                repo:
                  type: object
                  required: [url]
                  properties:
                    url: { type: string }
                    base_ref: { type: string, default: main }
                mode: { type: string, default: solo }
                cli: { type: string }
                model: { type: string }

    Traffic:
      type: object
      additionalProperties: false
      required: [stepSeconds, traffic]
      properties:
        stepSeconds: { $ref: "#/components/schemas/Count" }
        traffic:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [from, tasks, failed]
            properties:
              from: { $ref: "#/components/schemas/Time" }
              tasks: { $ref: "#/components/schemas/Count" }
              failed: { $ref: "#/components/schemas/Count", description: How many of those. }

    Usage:
      type: object
      additionalProperties: false
      required: [from, to, scope, truncated, usage]
      properties:
        from: { $ref: "#/components/schemas/Day" }
        to: { $ref: "#/components/schemas/Day" }
        scope: { enum: [all, own], description: Everyone's usage or the caller's. }
        truncated: { type: boolean, description: "True if rows are missing, as when there are over 20,000." }
        nextCursor: { type: string, description: "With `by=owner`, if a page follows." }
        usage:
          type: array
          items:
            type: object
            additionalProperties: false
            required:
              - day
              - provider
              - model
              - requests
              - failures
              - fallbacks
              - unpriced
              - estimated
              - inputTokens
              - outputTokens
              - cost
            properties:
              day: { $ref: "#/components/schemas/Day" }
              owner:
                type: [string, "null"]
                description: Only with `by=owner`. Null for callers with no credential, and `other` past the ledger's cap.
              provider: { type: [string, "null"] }
              model: { type: [string, "null"] }
              requests: { $ref: "#/components/schemas/Count" }
              failures: { $ref: "#/components/schemas/Count" }
              fallbacks:
                $ref: "#/components/schemas/Count"
                description: Requests that followed a failed one.
              unpriced:
                $ref: "#/components/schemas/Count"
                description: Requests that `cost` leaves out.
              estimated:
                $ref: "#/components/schemas/Count"
                description: Requests whose part of `cost` is an estimate, as none was reported.
              inputTokens: { $ref: "#/components/schemas/Count" }
              outputTokens: { $ref: "#/components/schemas/Count" }
              cost: { $ref: "#/components/schemas/Dollars" }

    Provider:
      type: object
      additionalProperties: false
      required:
        - name
        - gateway
        - api
        - free
        - status
        - breaker
        - failuresInRow
        - retryAfterMs
        - lastSuccessAt
        - lastFailureAt
        - lastError
        - inFlight
        - attempts
        - latencyMs
        - quotas
        - models
      properties:
        name: { type: string }
        gateway: { type: boolean }
        api: { enum: [openai, anthropic, responses] }
        free: { type: boolean }
        status: { enum: [down, limited, recovering, degraded, healthy, unknown] }
        breaker: { enum: [CLOSED, HALF_OPEN, OPEN] }
        failuresInRow: { $ref: "#/components/schemas/Count" }
        retryAfterMs:
          $ref: "#/components/schemas/Count"
          description: What is left of an open breaker or a cooldown.
        lastSuccessAt: { $ref: "#/components/schemas/TimeOrNull" }
        lastFailureAt: { $ref: "#/components/schemas/TimeOrNull" }
        lastError:
          type: [object, "null"]
          description: The latest call that failed through the provider's fault.
          additionalProperties: false
          required: [at, outcome, status, model, message]
          properties:
            at: { $ref: "#/components/schemas/Time" }
            outcome: { enum: [error, timeout, rate_limited, no_credit, model_unavailable] }
            status: { type: [integer, "null"], description: The HTTP status; null if there was no reply. }
            model: { type: [string, "null"], description: Null where `message` is. }
            message:
              type: [string, "null"]
              description: It may quote a caller, so it is null for those who see only their own tasks, and in other namespaces.
        inFlight: { $ref: "#/components/schemas/Count" }
        attempts:
          type: object
          description: By outcome, as in a2a_provider_attempts_total.
          additionalProperties: { $ref: "#/components/schemas/Count" }
        latencyMs:
          type: [object, "null"]
          description: Of the latest whole answers.
          required: [samples, p50, p95, p99]
          additionalProperties: { $ref: "#/components/schemas/Count" }
        quotas:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [unit, source, limit, remaining, resetAt]
            properties:
              unit: { enum: [requests, tokens] }
              source: { enum: [configured, reported] }
              limit: { $ref: "#/components/schemas/CountOrNull" }
              remaining: { $ref: "#/components/schemas/CountOrNull" }
              resetAt: { $ref: "#/components/schemas/TimeOrNull" }
        models:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [name, inputPrice, outputPrice, context, lockedForMs]
            properties:
              name: { type: string }
              inputPrice: { $ref: "#/components/schemas/Dollars", description: Per million tokens. }
              outputPrice: { $ref: "#/components/schemas/Dollars", description: Likewise. }
              context: { $ref: "#/components/schemas/CountOrNull" }
              lockedForMs: { $ref: "#/components/schemas/Count" }
