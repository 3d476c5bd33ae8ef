
/* A worker's start and its end: runs finish, move to another worker or fail. */

#include "call/ngx_http_a2a_connections.h"
#include "task/ngx_http_a2a_live.h"
#include "task/ngx_http_a2a_push.h"


#define NGX_HTTP_A2A_SWEEP_INTERVAL  3000
#define NGX_HTTP_A2A_REVOKE_INTERVAL 250

/* runs end this long before nginx closes connections, so clients are told */
#define NGX_HTTP_A2A_SHUTDOWN_MARGIN 300


static void ngx_http_a2a_worker_shutdown(ngx_event_t *ev);
static void ngx_http_a2a_worker_deadline(ngx_event_t *ev);
static void ngx_http_a2a_worker_end_wait(ngx_http_a2a_live_t *live);
static void ngx_http_a2a_worker_sweep(ngx_event_t *ev);
static void ngx_http_a2a_worker_revoke(ngx_event_t *ev);


ngx_uint_t                            ngx_http_a2a_closing;
const ngx_http_a2a_executor_t *const *ngx_http_a2a_reserving_executors;

static ngx_connection_t *ngx_http_a2a_idle_connection;
static ngx_event_t       ngx_http_a2a_deadline;
static ngx_event_t       ngx_http_a2a_sweeper;
static ngx_event_t       ngx_http_a2a_revoker;


/* calls every skill's init_worker or, with "exiting", its exit_worker */

static ngx_int_t
ngx_http_a2a_worker_executors(ngx_http_a2a_main_conf_t *amcf,
                              ngx_uint_t                exiting)
{
    ngx_uint_t             i, j;
    ngx_http_a2a_skill_t  *skill;
    ngx_http_a2a_agent_t **agents = amcf->agents.elts;

    for (i = 0; i < amcf->agents.nelts; i++) {
        skill = agents[i]->skills.elts;

        for (j = 0; agents[i]->enabled && j < agents[i]->skills.nelts;
             j++, skill++) {
            if (exiting && skill->executor->exit_worker) {
                skill->executor->exit_worker(skill);
            }

            if (!exiting && skill->executor->init_worker
                && skill->executor->init_worker(agents[i], skill) != NGX_OK)
            {
                return NGX_ERROR;
            }
        }
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_task_init_worker(ngx_cycle_t                          *cycle,
                              ngx_http_a2a_main_conf_t             *amcf,
                              const ngx_http_a2a_executor_t *const *executors)
{
    ngx_socket_t      s;
    ngx_connection_t *c;

    /* nginx announces a shutdown only to idle connections, so we keep one */

    s = ngx_socket(AF_UNIX, SOCK_DGRAM, 0);

    if (s == (ngx_socket_t) -1) {
        ngx_log_error(NGX_LOG_EMERG, cycle->log, ngx_socket_errno,
                      ngx_socket_n " failed");
        return NGX_ERROR;
    }

    c = ngx_get_connection(s, cycle->log);
    if (c == NULL) {
        (void) ngx_close_socket(s);
        return NGX_ERROR;
    }

    c->idle = 1;
    c->data = amcf;
    c->read->handler = ngx_http_a2a_worker_shutdown;
    c->read->log = cycle->log;
    c->write->log = cycle->log;

    ngx_http_a2a_idle_connection = c;
    ngx_http_a2a_reserving_executors = executors;

    ngx_http_a2a_sweeper.handler = ngx_http_a2a_worker_sweep;
    ngx_http_a2a_sweeper.data = amcf; /* nginx's debug log reads it */
    ngx_http_a2a_sweeper.log = cycle->log;
    ngx_http_a2a_sweeper.cancelable = 1;

    ngx_add_timer(&ngx_http_a2a_sweeper, NGX_HTTP_A2A_SWEEP_INTERVAL);

    /* a new socket has the lowest free number, so all below it are open */

    if (ngx_http_a2a_connections_init(cycle, s) != NGX_OK
        || ngx_http_a2a_live_init(cycle, amcf) != NGX_OK
        || amcf->store->init_worker(cycle, amcf) != NGX_OK
        || ngx_http_a2a_due_init(cycle, amcf) != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_http_a2a_worker_executors(amcf, 0);
}


static void
ngx_http_a2a_worker_sweep(ngx_event_t *ev)
{
    ngx_http_a2a_host_sweep();

    ngx_add_timer(ev, NGX_HTTP_A2A_SWEEP_INTERVAL);
}


static void
ngx_http_a2a_worker_each(ngx_http_a2a_main_conf_t *amcf,
                         void (*visit)(ngx_http_a2a_live_t *live))
{
    ngx_uint_t             i;
    ngx_http_a2a_space_t **spaces = amcf->spaces.elts;

    for (i = 0; i < amcf->spaces.nelts; i++) {
        ngx_http_a2a_live_each(spaces[i], visit);
    }
}


/* a listener's key is checked whenever it is notified */

static void
ngx_http_a2a_worker_recheck(ngx_http_a2a_live_t *live)
{
    ngx_http_a2a_live_notify_queries(live, &live->listeners, NULL);
}


/* later reloads can take keys away too, and nothing announces those */

static void
ngx_http_a2a_worker_revoke(ngx_event_t *ev)
{
    static ngx_uint_t seen;

    if (seen != ngx_http_a2a_host_revocations()) {
        seen = ngx_http_a2a_host_revocations();

        ngx_http_a2a_worker_each(ev->data, ngx_http_a2a_worker_recheck);
    }

    ngx_add_timer(ev, NGX_HTTP_A2A_REVOKE_INTERVAL);
}


static void
ngx_http_a2a_worker_shutdown(ngx_event_t *ev)
{
    ngx_msec_t                timeout;
    ngx_core_conf_t          *ccf;
    ngx_http_a2a_main_conf_t *amcf = ngx_http_a2a_idle_connection->data;

    ngx_close_connection(ngx_http_a2a_idle_connection);
    ngx_http_a2a_idle_connection = NULL;

    (void) ngx_http_a2a_worker_executors(amcf, 1);

    ngx_http_a2a_worker_each(amcf, ngx_http_a2a_worker_end_wait);

    ngx_http_a2a_revoker.handler = ngx_http_a2a_worker_revoke;
    ngx_http_a2a_revoker.data = amcf;
    ngx_http_a2a_revoker.log = ngx_cycle->log;
    ngx_http_a2a_revoker.cancelable = 1;

    ngx_add_timer(&ngx_http_a2a_revoker, 0);

    ccf =
        (ngx_core_conf_t *) ngx_get_conf(ngx_cycle->conf_ctx, ngx_core_module);
    timeout = ccf->shutdown_timeout;

    if (timeout) {
        ngx_http_a2a_deadline.handler = ngx_http_a2a_worker_deadline;
        ngx_http_a2a_deadline.data = amcf;
        ngx_http_a2a_deadline.log = ngx_cycle->log;
        ngx_http_a2a_deadline.cancelable = 1;

        ngx_add_timer(&ngx_http_a2a_deadline,
                      timeout
                          - ngx_min(timeout / 2, NGX_HTTP_A2A_SHUTDOWN_MARGIN));
    }
}


void
ngx_http_a2a_worker_end_run(ngx_http_a2a_live_t *live)
{
    u_char                cause[256];
    const char           *why = NULL;
    ngx_http_a2a_turn_t  *turn = live->turn;
    ngx_http_a2a_store_t *store = live->agent->space->store;

    if (turn == NULL || turn->run.ended) {
        return;
    }

    if (store->has_successor(store)
        && ngx_http_a2a_turn_resumable(turn, &turn->run.input, &why)
        && turn->has_sender)
    {
        ngx_http_a2a_turn_leave(live);

    } else if (turn->awaits_auth) {
        ngx_http_a2a_turn_yield(live);

    } else {
        *ngx_snprintf(cause, sizeof(cause) - 1,
                      "the server shut down before the task ended%s%s",
                      (why && *why) ? ", and " : "", why ? why : "") = '\0';

        ngx_http_a2a_turn_fail(live, (char *) cause);
    }
}


/* a wait for a person must not keep an old worker alive */

static void
ngx_http_a2a_worker_end_wait(ngx_http_a2a_live_t *live)
{
    if (live->turn && live->turn->awaits_auth) {
        ngx_http_a2a_worker_end_run(live);
    }
}


static void
ngx_http_a2a_worker_close(ngx_http_a2a_main_conf_t *amcf,
                          void (*visit)(ngx_http_a2a_live_t *live))
{
    ngx_http_a2a_closing = 1;

    ngx_http_a2a_worker_each(amcf, visit);
}


static void
ngx_http_a2a_worker_deadline(ngx_event_t *ev)
{
    ngx_http_a2a_main_conf_t *amcf = ev->data;

    ngx_http_a2a_worker_close(amcf, ngx_http_a2a_worker_end_run);

    ngx_http_a2a_push_abort();

    amcf->store->stop_waiting(amcf->store);
}


void
ngx_http_a2a_task_exit_worker(ngx_http_a2a_main_conf_t *amcf)
{
    if (ngx_http_a2a_idle_connection) {
        ngx_http_a2a_worker_shutdown(NULL);
    }

    /* a fast stop leaves tasks; their ends get one pass of the posted events */

    ngx_http_a2a_worker_close(amcf, ngx_http_a2a_worker_end_run);

    ngx_event_process_posted((ngx_cycle_t *) ngx_cycle, &ngx_posted_events);

    ngx_http_a2a_worker_close(amcf, ngx_http_a2a_writer_exit);

    amcf->store->exit_worker(amcf->store);
}
