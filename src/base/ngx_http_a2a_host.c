
#include "base/ngx_http_a2a_host.h"


/* nginx keeps a zone over a reload only if its size is unchanged */
#define NGX_HTTP_A2A_HOST_SIZE (16 * 1024 * 1024)
#define NGX_HTTP_A2A_HOST_ZONE "a2a_host_v1"

#define NGX_HTTP_A2A_GAUGES      65536
#define NGX_HTTP_A2A_REVOCATIONS 16384


struct ngx_http_a2a_gauge_s {
    ngx_atomic_t      pid; /* of the only writer; 0 if the entry is free */
    volatile uint32_t count;
    volatile uint32_t key; /* the high half; the low half is the hash */
};


typedef struct ngx_http_a2a_named_block_s ngx_http_a2a_named_block_t;

struct ngx_http_a2a_named_block_s {
    ngx_http_a2a_named_block_t *next;
    void                       *block;
    u_char                      name[NGX_HTTP_A2A_DIGEST_LEN];
};


typedef struct {
    ngx_http_a2a_named_block_t
                        *blocks; /* only the master reads or writes the list */
    ngx_http_a2a_gauge_t gauges[NGX_HTTP_A2A_GAUGES];

    /* a ring of the latest revocations, and their total; the master writes */
    uint64_t     revoked[NGX_HTTP_A2A_REVOCATIONS];
    ngx_atomic_t revocations;
} ngx_http_a2a_host_shared_t;


typedef struct {
    u_char name[NGX_HTTP_A2A_DIGEST_LEN];
    size_t size;
    void **slot;
} ngx_http_a2a_block_request_t;


typedef struct {
    ngx_array_t                 requests;
    ngx_slab_pool_t            *slab;
    ngx_http_a2a_host_shared_t *shared;

    /* how many entries a search covers: enough for one of each worker */
    ngx_uint_t window;

    ngx_uint_t revocations; /* before this configuration */
} ngx_http_a2a_host_t;


/* set in workers only, which keep one cycle for life */
static ngx_http_a2a_host_t *ngx_http_a2a_host;


static ngx_http_a2a_host_t *
ngx_http_a2a_host_conf(ngx_conf_t *cf)
{
    ngx_http_a2a_host_t      *host;
    ngx_http_a2a_main_conf_t *amcf;

    amcf = ngx_http_cycle_get_module_main_conf(cf->cycle, ngx_http_a2a_module);

    if (amcf->host == NULL) {
        host = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_host_t));

        if (host == NULL
            || ngx_array_init(&host->requests, cf->pool, 16,
                              sizeof(ngx_http_a2a_block_request_t))
                   != NGX_OK)
        {
            return NULL;
        }

        amcf->host = host;
    }

    return amcf->host;
}


ngx_int_t
ngx_http_a2a_host_block(ngx_conf_t *cf, const char *kind, ngx_str_t *name,
                        size_t size, void *slot)
{
    ngx_str_t                     parts[3];
    ngx_http_a2a_host_t          *host;
    ngx_http_a2a_block_request_t *request;

    host = ngx_http_a2a_host_conf(cf);
    if (host == NULL) {
        return NGX_ERROR;
    }

    request = ngx_array_push(&host->requests);
    if (request == NULL) {
        return NGX_ERROR;
    }

    parts[0].data = (u_char *) kind;
    parts[0].len = ngx_strlen(kind);
    parts[1] = *name;
    parts[2].data = (u_char *) &size;
    parts[2].len = sizeof(size);

    ngx_http_a2a_digest(request->name, parts, 3);

    request->size = size;
    request->slot = slot;

    return NGX_OK;
}


/*
 * Only the master allocates here, so it takes no lock.  It must not wait for
 * one: the master is what releases the lock of a dead worker.
 */

static ngx_int_t
ngx_http_a2a_host_init_zone(ngx_shm_zone_t *zone, void *data)
{
    ngx_uint_t                    i;
    ngx_http_a2a_named_block_t   *named;
    ngx_http_a2a_host_t          *host = zone->data;
    ngx_http_a2a_block_request_t *request;

    host->slab = (ngx_slab_pool_t *) zone->shm.addr;

    if (host->slab->data == NULL) {

        host->slab->data = ngx_slab_alloc_locked(
            host->slab, sizeof(ngx_http_a2a_host_shared_t));
        if (host->slab->data == NULL) {
            return NGX_ERROR;
        }

        ngx_memzero(host->slab->data, sizeof(ngx_http_a2a_host_shared_t));
    }

    host->shared = host->slab->data;
    host->revocations = host->shared->revocations;

    request = host->requests.elts;

    for (i = 0; i < host->requests.nelts; i++) {

        for (named = host->shared->blocks; named; named = named->next) {
            if (ngx_memcmp(named->name, request[i].name, sizeof(named->name))
                == 0) {
                break;
            }
        }

        if (named == NULL) {
            named = ngx_slab_alloc_locked(host->slab, sizeof(*named));

            if (named) {
                named->block =
                    ngx_slab_calloc_locked(host->slab, request[i].size);
            }

            if (named == NULL || named->block == NULL) {
                ngx_log_error(
                    NGX_LOG_EMERG, zone->shm.log, 0,
                    "too many a2a providers and skills for the zone \"%V\"; "
                    "a restart drops those that are no longer configured",
                    &zone->shm.name);
                return NGX_ERROR;
            }

            ngx_memcpy(named->name, request[i].name, sizeof(named->name));

            named->next = host->shared->blocks;
            host->shared->blocks = named;
        }

        *request[i].slot = named->block;
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_host_init_conf(ngx_conf_t *cf)
{
    ngx_str_t       name = ngx_string(NGX_HTTP_A2A_HOST_ZONE);
    ngx_shm_zone_t *zone;

    zone = ngx_shared_memory_add(cf, &name, NGX_HTTP_A2A_HOST_SIZE,
                                 &ngx_http_a2a_module);
    if (zone == NULL) {
        return NGX_ERROR;
    }

    zone->init = ngx_http_a2a_host_init_zone;
    zone->data = ngx_http_a2a_host_conf(cf);

    return zone->data ? NGX_OK : NGX_ERROR;
}


void
ngx_http_a2a_host_init_worker(ngx_cycle_t *cycle)
{
    ngx_core_conf_t          *ccf;
    ngx_http_a2a_main_conf_t *amcf;

    amcf = ngx_http_cycle_get_module_main_conf(cycle, ngx_http_a2a_module);
    ccf = (ngx_core_conf_t *) ngx_get_conf(cycle->conf_ctx, ngx_core_module);

    ngx_http_a2a_host = amcf->host;
    ngx_http_a2a_host->window = 48 + 8 * ccf->worker_processes;

    ngx_http_a2a_host_sweep();
}


void
ngx_http_a2a_host_lock(void)
{
    ngx_shmtx_lock(&ngx_http_a2a_host->slab->mutex);
}


void
ngx_http_a2a_host_unlock(void)
{
    ngx_shmtx_unlock(&ngx_http_a2a_host->slab->mutex);
}


uint64_t
ngx_http_a2a_gauge_key(const char *kind, ngx_str_t *space, ngx_str_t *name)
{
    uint32_t base, check;

    base = ngx_murmur_hash2(space->data, space->len) * 31
           + ngx_murmur_hash2((u_char *) kind, ngx_strlen(kind));

    check = base;

    if (name) {
        check ^= ngx_crc32_long(name->data, name->len);
        base += ngx_murmur_hash2(name->data, name->len);
    }

    return (uint64_t) check << 32 | base;
}


#define ngx_http_a2a_gauge_at(key, i)                                          \
    (&ngx_http_a2a_host->shared->gauges[((key) + (i)) % NGX_HTTP_A2A_GAUGES])


ngx_http_a2a_gauge_t *
ngx_http_a2a_gauge_add(uint64_t key)
{
    ngx_uint_t            i;
    ngx_http_a2a_gauge_t *t;

    for (i = 0; i < ngx_http_a2a_host->window; i++) {
        t = ngx_http_a2a_gauge_at(key, i);

        if (t->pid == 0 && ngx_atomic_cmp_set(&t->pid, 0, ngx_pid)) {
            t->key = key >> 32;
        }

        if ((ngx_pid_t) t->pid == ngx_pid && t->key == key >> 32) {
            t->count++;
            return t;
        }
    }

    return NULL;
}


void
ngx_http_a2a_gauge_drop(ngx_http_a2a_gauge_t *gauge)
{
    if (gauge && --gauge->count == 0) {
        ngx_memory_barrier();
        gauge->pid = 0;
    }
}


ngx_uint_t
ngx_http_a2a_gauge_sum(uint64_t key)
{
    ngx_uint_t            i, sum;
    ngx_http_a2a_gauge_t *t;

    sum = 0;

    for (i = 0; i < ngx_http_a2a_host->window; i++) {
        t = ngx_http_a2a_gauge_at(key, i);

        if (t->key == key >> 32 && t->pid) {
            sum += t->count;
        }
    }

    return sum;
}


void
ngx_http_a2a_host_sweep(void)
{
    ngx_pid_t             pid, alive[64];
    ngx_uint_t            i;
    ngx_http_a2a_gauge_t *t;

    ngx_memzero(alive, sizeof(alive));

    for (i = 0; i < NGX_HTTP_A2A_GAUGES; i++) {
        t = &ngx_http_a2a_host->shared->gauges[i];
        pid = t->pid;

        if (pid == 0 || alive[pid % 64] == pid) {
            continue;
        }

        if (kill(pid, 0) == 0 || ngx_errno != NGX_ESRCH) {
            alive[pid % 64] = pid;

        } else if (ngx_atomic_cmp_set(&t->pid, pid, ngx_pid)) {
            t->count = 1;
            ngx_http_a2a_gauge_drop(t);
        }
    }
}


/*
 * A key's id in the ring, for each kind of change.  No id depends on the scope,
 * and that of GONE not on the namespace either, since reloads may have changed
 * those after the oldest worker read the key.
 */

static void
ngx_http_a2a_revocation_ids(ngx_http_a2a_space_t *space,
                            ngx_http_a2a_key_t   *key,
                            uint64_t              ids[NGX_HTTP_A2A_KEY_KEPT])
{
    u_char    digest[NGX_HTTP_A2A_DIGEST_LEN];
    uint64_t  id, in_space;
    ngx_str_t parts[2];

    parts[0] = key->owner;
    parts[1].data = key->digest;
    parts[1].len = sizeof(key->digest);

    ngx_http_a2a_digest(digest, parts, 2);
    ngx_memcpy(&id, digest, sizeof(id));

    in_space = (uint64_t) ngx_crc32_long(space->name.data, space->name.len)
               << 2;

    ids[NGX_HTTP_A2A_KEY_GONE] = id;
    ids[NGX_HTTP_A2A_KEY_MOVED] = id + in_space + 1;
    ids[NGX_HTTP_A2A_KEY_LOWERED] = id + in_space + 2;
}


void
ngx_http_a2a_host_revoke(ngx_http_a2a_main_conf_t *amcf,
                         ngx_http_a2a_space_t *space, ngx_http_a2a_key_t *key,
                         ngx_uint_t change)
{
    uint64_t                    ids[NGX_HTTP_A2A_KEY_KEPT];
    ngx_http_a2a_host_t        *host = amcf->host;
    ngx_http_a2a_host_shared_t *shared = host->shared;

    ngx_http_a2a_revocation_ids(space, key, ids);

    shared->revoked[shared->revocations % NGX_HTTP_A2A_REVOCATIONS] =
        ids[change];

    ngx_http_a2a_count(shared->revocations);
}


void
ngx_http_a2a_host_skip_revocations(ngx_http_a2a_main_conf_t *amcf)
{
    ngx_http_a2a_host_t *host = amcf->host;

    if (host && host->shared) {
        host->revocations = host->shared->revocations;
    }
}


ngx_uint_t
ngx_http_a2a_host_revocations(void)
{
    return ngx_http_a2a_host->shared->revocations
           - ngx_http_a2a_host->revocations;
}


ngx_uint_t
ngx_http_a2a_host_is_revoked(ngx_http_a2a_space_t *space,
                             ngx_http_a2a_key_t   *key)
{
    uint64_t   id, ids[NGX_HTTP_A2A_KEY_KEPT];
    ngx_uint_t n, i;

    n = ngx_http_a2a_host_revocations();

    /* if the ring has overflowed, an exiting worker trusts no key */

    if (n == 0 || n > NGX_HTTP_A2A_REVOCATIONS) {
        return n != 0 && ngx_exiting;
    }

    ngx_http_a2a_revocation_ids(space, key, ids);

    for (i = ngx_http_a2a_host->revocations; n--; i++) {
        id = ngx_http_a2a_host->shared->revoked[i % NGX_HTTP_A2A_REVOCATIONS];

        if (id == ids[NGX_HTTP_A2A_KEY_GONE]
            || id == ids[NGX_HTTP_A2A_KEY_MOVED]
            || (id == ids[NGX_HTTP_A2A_KEY_LOWERED]
                && key->grant.scope != NGX_HTTP_A2A_SCOPE_INVOKE))
        {
            return 1;
        }
    }

    return 0;
}
