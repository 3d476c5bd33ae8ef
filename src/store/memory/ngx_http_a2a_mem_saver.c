
/*
 * Where the state file is, and the thread that keeps it.  The thread is our
 * own, as nginx has thread pools only if it was built with them.  A worker
 * itself waits for the disk only before its event loop starts and after it has
 * ended.
 */


#include "store/memory/ngx_http_a2a_mem_state.h"

#include <ngx_sha1.h>


/* the thread sleeps for one pause after a sync, or more if no budget changes */
#define NGX_HTTP_A2A_MEM_PAUSE         25
#define NGX_HTTP_A2A_MEM_IDLE_PAUSES   8
#define NGX_HTTP_A2A_MEM_FAILED_PAUSES 20

/* how long a starting or exiting worker waits for the directory's lock */
#define NGX_HTTP_A2A_MEM_LOCK_PAUSES 200

#define NGX_HTTP_A2A_MEM_BUFFER   16384
#define NGX_HTTP_A2A_MEM_FILE_MAX (1024 * 1024 * 1024)


static ngx_int_t
ngx_http_a2a_mem_set_path(ngx_conf_t *cf, ngx_str_t *path, u_char *start,
                          size_t len, const char *end)
{
    path->len = len + ngx_strlen(end);

    path->data = ngx_pnalloc(cf->pool, path->len + 1);
    if (path->data == NULL) {
        return NGX_ERROR;
    }

    (void) ngx_sprintf(path->data, "%*s%s%Z", len, start, end);

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_mem_named_directory(ngx_conf_t *cf, ngx_str_t path,
                                 ngx_http_a2a_mem_saver_t *saver)
{
    u_char *last;

    if (ngx_conf_full_name(cf->cycle, &path, 0) != NGX_OK) {
        return NGX_ERROR;
    }

    /* with "/" or "/." after it, a link is followed in spite of O_NOFOLLOW */

    for (last = path.data + path.len - 1; last > path.data; last--) {
        if (*last != '/' && (*last != '.' || last[-1] != '/')) {
            break;
        }
    }

    return ngx_http_a2a_mem_set_path(cf, &saver->directory, path.data,
                                     last + 1 - path.data, "");
}


/* "a2a" beside client_body_temp_path, which only servers get a default for */

static ngx_int_t
ngx_http_a2a_mem_default_directory(ngx_conf_t               *cf,
                                   ngx_http_a2a_mem_saver_t *saver)
{
    size_t                     len;
    ngx_path_t                *body;
    ngx_http_core_loc_conf_t  *clcf;
    ngx_http_core_srv_conf_t **servers;
    ngx_http_core_main_conf_t *cmcf;

    clcf = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);

    if (clcf->client_body_temp_path == NULL) {
        cmcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);
        servers = cmcf->servers.elts;
        clcf = servers[0]->ctx->loc_conf[ngx_http_core_module.ctx_index];
    }

    body = clcf->client_body_temp_path;

    for (len = body->name.len; len && body->name.data[len - 1] != '/'; len--) {
        /* void */
    }

    if (ngx_http_a2a_mem_set_path(cf, &saver->directory, body->name.data, len,
                                  "a2a")
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_http_a2a_mem_set_path(cf, &saver->spare, body->name.data,
                                     body->name.len, "/a2a");
}


/* adds a path's names to the hash, so that "//" and "/./" change nothing */

static void
ngx_http_a2a_mem_hash_path(ngx_sha1_t *sha1, u_char *p)
{
    size_t len;

    for (/* void */; *p; p += len + (p[len] != '\0')) {
        len = strcspn((char *) p, "/");

        if (len > 1 || (len == 1 && *p != '.')) {
            ngx_sha1_update(sha1, "/", 1);
            ngx_sha1_update(sha1, p, len);
        }
    }
}


/*
 * An instance is known by the path of its configuration.  Links are not
 * followed, as deployments switch them from one version to the next.
 */

static void
ngx_http_a2a_mem_name_file(ngx_cycle_t *cycle, ngx_http_a2a_mem_saver_t *saver)
{
    u_char    *p, digest[20], cwd[NGX_MAX_PATH];
    ngx_sha1_t sha1, whole;

    ngx_sha1_init(&sha1);

    if (cycle->conf_file.data[0] != '/' && ngx_getcwd(cwd, NGX_MAX_PATH)) {
        ngx_http_a2a_mem_hash_path(&sha1, cwd);
    }

    ngx_http_a2a_mem_hash_path(&sha1, cycle->conf_file.data);

    whole = sha1;
    ngx_sha1_final(digest, &sha1);

    p = ngx_hex_dump(saver->name, digest, 8);
    (void) ngx_sprintf(p, ".state%Z");
    (void) ngx_sprintf(saver->temporary, "%s.new%Z", saver->name);

    ngx_http_a2a_mem_hash_path(&whole, saver->directory.data);
    ngx_sha1_final(digest, &whole);

    ngx_memcpy(&saver->file, digest, sizeof(saver->file));
    saver->file |= 1;
}


ngx_int_t
ngx_http_a2a_mem_saver_init_conf(ngx_conf_t *cf, ngx_http_a2a_mem_t *m)
{
    ngx_int_t                 rc;
    ngx_str_t                *path;
    ngx_http_a2a_mem_saver_t *saver;

    path = &m->amcf->state_path;

    if (path->data ? ngx_http_a2a_is(path, "off") : !m->amcf->budgets) {
        return NGX_OK;
    }

    saver = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_mem_saver_t));
    if (saver == NULL) {
        return NGX_ERROR;
    }

    rc = path->data ? ngx_http_a2a_mem_named_directory(cf, *path, saver)
                    : ngx_http_a2a_mem_default_directory(cf, saver);
    if (rc != NGX_OK) {
        return NGX_ERROR;
    }

    ngx_http_a2a_mem_name_file(cf->cycle, saver);

    m->saver = saver;

    return NGX_OK;
}


static ngx_uint_t
ngx_http_a2a_mem_has_file(ngx_http_a2a_mem_saver_t *saver, ngx_str_t *directory)
{
    u_char          path[NGX_MAX_PATH];
    ngx_file_info_t info;

    *ngx_snprintf(path, NGX_MAX_PATH - 1, "%V/%s", directory, saver->name) = 0;

    return ngx_link_info(path, &info) == 0;
}


static ngx_uint_t
ngx_http_a2a_mem_has_only_state(DIR *dir)
{
    char          *name;
    struct dirent *entry;

    while ((entry = readdir(dir)) != NULL) {
        name = entry->d_name;

        if (ngx_strcmp(name, ".") != 0 && ngx_strcmp(name, "..") != 0
            && ngx_strcmp(name, "lost+found") != 0
            && (strspn(name, "0123456789abcdef") != 16
                || ngx_strncmp(name + 16, ".state", 6) != 0))
        {
            return 0;
        }
    }

    return 1;
}


/*
 * Makes the directory, and gives it and the file to the workers, unless it is
 * in use for something else.  They may be able to write there, so no link is
 * followed.  Returns whether they own it; if not, they log that themselves.
 */

static ngx_uint_t
ngx_http_a2a_mem_claim_directory(ngx_http_a2a_mem_t *m, ngx_str_t *path)
{
    DIR             *dir;
    ngx_fd_t         fd, file;
    ngx_uint_t       ours;
    ngx_file_info_t  info;
    ngx_core_conf_t *ccf;

    ccf = (ngx_core_conf_t *) ngx_get_conf(m->cycle->conf_ctx, ngx_core_module);

    (void) ngx_create_dir(path->data, 0700);

    fd = open((char *) path->data, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    if (fd == NGX_INVALID_FILE) {
        return 0;
    }

    dir = fdopendir(fd);
    if (dir == NULL) {
        (void) ngx_close_file(fd);
        return 0;
    }

    ours = ngx_http_a2a_mem_has_only_state(dir)
           && faccessat(fd, ".", W_OK, 0) == 0 && ngx_fd_info(fd, &info) == 0;

    if (geteuid() != 0) {
        goto done;
    }

    /* a sticky directory, such as /tmp, is everyone's already */

    if (ours && info.st_uid != ccf->user && !(info.st_mode & S_ISVTX)) {
        ours = (fchown(fd, ccf->user, -1) == 0);
    }

    file =
        openat(fd, (char *) m->saver->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    if (file == NGX_INVALID_FILE) {
        goto done;
    }

    if (ngx_fd_info(file, &info) == 0 && ngx_is_file(&info)
        && info.st_nlink == 1 && info.st_uid != ccf->user
        && fchown(file, ccf->user, -1) == -1)
    {
        ours = 0;
    }

    (void) ngx_close_file(file);

done:

    (void) closedir(dir);

    return ours;
}


/*
 * Where only nginx's own directories can be written, as in many containers, the
 * spare one is used.  An existing file is used wherever it is, or every budget
 * would start afresh.
 */

void
ngx_http_a2a_mem_saver_prepare(ngx_http_a2a_mem_t *m)
{
    ngx_str_t                *usual, *spare;
    ngx_http_a2a_mem_saver_t *saver;

    saver = m->saver;

    if (saver == NULL || ngx_test_config) {
        return;
    }

    usual = &saver->directory;
    spare = &saver->spare;

    if (spare->len == 0 || ngx_http_a2a_mem_has_file(saver, usual)) {
        (void) ngx_http_a2a_mem_claim_directory(m, usual);
        return;
    }

    if (ngx_http_a2a_mem_has_file(saver, spare)) {
        (void) ngx_http_a2a_mem_claim_directory(m, spare);

    } else if (ngx_http_a2a_mem_claim_directory(m, usual)
               || !ngx_http_a2a_mem_claim_directory(m, spare))
    {
        return;
    }

    ngx_log_error(NGX_LOG_NOTICE, m->cycle->log, 0,
                  "a2a: budgets are kept in \"%V\" instead of \"%V\"", spare,
                  usual);

    saver->directory = *spare;

    ngx_http_a2a_mem_name_file(m->cycle, saver);
}


static void
ngx_http_a2a_mem_sync_now(ngx_http_a2a_mem_saver_t *saver)
{
    ngx_uint_t n;

    for (n = 0; n < NGX_HTTP_A2A_MEM_LOCK_PAUSES; n++) {
        if (ngx_http_a2a_mem_sync(saver, 1) != NGX_AGAIN) {
            return;
        }

        ngx_msleep(NGX_HTTP_A2A_MEM_PAUSE);
    }
}


static void *
ngx_http_a2a_mem_saver_run(void *data)
{
    ngx_http_a2a_mem_saver_t *saver = data;

    ngx_int_t  rc;
    ngx_uint_t n, least, most;

    while (!saver->stopping) {
        (void) ngx_atomic_cmp_set(&saver->wanted, 1, 0);

        rc = ngx_http_a2a_mem_sync(saver, 0);

        /* a retry after a failure handles the whole file */

        least = (rc == NGX_ERROR) ? NGX_HTTP_A2A_MEM_FAILED_PAUSES : 1;
        most = (rc == NGX_AGAIN) ? 1 : NGX_HTTP_A2A_MEM_IDLE_PAUSES;

        for (n = 0;
             !saver->stopping && (n < least || (n < most && !saver->wanted));
             n++)
        {
            ngx_msleep(NGX_HTTP_A2A_MEM_PAUSE);
        }
    }

    return NULL;
}


static ngx_err_t
ngx_http_a2a_mem_saver_spawn(ngx_http_a2a_mem_saver_t *saver)
{
    sigset_t  all, old;
    ngx_err_t err;


    /* signals must interrupt the event loop's wait */

    (void) sigfillset(&all);
    (void) pthread_sigmask(SIG_BLOCK, &all, &old);

    err =
        pthread_create(&saver->thread, NULL, ngx_http_a2a_mem_saver_run, saver);

    (void) pthread_sigmask(SIG_SETMASK, &old, NULL);

    return err;
}


ngx_int_t
ngx_http_a2a_mem_saver_start(ngx_http_a2a_mem_t *m)
{
    uint64_t                  file;
    ngx_err_t                 err;
    ngx_uint_t                must_sync;
    ngx_http_a2a_mem_saver_t *saver;
    ngx_http_a2a_mem_state_t *state;

    saver = m->saver;
    state = &m->sh->state;
    file = saver ? saver->file : 0;

    ngx_http_a2a_mem_lock(m);

    if (state->file != file) {
        state->writer++;
        state->incomplete = 1;
        state->fault = file && !state->series ? NGX_HTTP_A2A_MEM_UNREAD
                                              : NGX_HTTP_A2A_MEM_NO_FAULT;
        state->file = file;
    }

    must_sync = state->fault || state->incomplete;

    ngx_http_a2a_mem_unlock(m);

    if (saver == NULL) {
        return NGX_OK;
    }

    saver->m = *m;
    saver->m.slot = NULL;

    saver->pool = ngx_create_pool(1024, ngx_cycle->log);
    if (saver->pool == NULL) {
        return NGX_ERROR;
    }

    ngx_http_a2a_buf_init(&saver->in, saver->pool, NGX_HTTP_A2A_MEM_BUFFER,
                          NGX_HTTP_A2A_MEM_FILE_MAX);
    ngx_http_a2a_buf_init(&saver->out, saver->pool, NGX_HTTP_A2A_MEM_BUFFER,
                          NGX_HTTP_A2A_MEM_FILE_MAX / 4);

    if (must_sync) {
        ngx_http_a2a_mem_sync_now(saver);
    }

    err = ngx_http_a2a_mem_saver_spawn(saver);
    saver->started = (err == 0);

    if (err) {
        ngx_log_error(NGX_LOG_ALERT, ngx_cycle->log, err,
                      "a2a: pthread_create() for \"a2a_state_path\" failed");

        /* any other worker's thread clears this */

        ngx_http_a2a_mem_lock(m);
        state->fault = NGX_HTTP_A2A_MEM_UNWRITABLE;
        ngx_http_a2a_mem_unlock(m);
    }

    return NGX_OK;
}


void
ngx_http_a2a_mem_saver_stop(ngx_http_a2a_mem_t *m)
{
    ngx_http_a2a_mem_saver_t *saver = m->saver;

    if (saver == NULL || saver->pool == NULL) {
        return;
    }

    if (saver->started) {
        saver->stopping = 1;

        (void) pthread_join(saver->thread, NULL);
        saver->started = 0;
    }

    ngx_http_a2a_mem_sync_now(saver);

    ngx_destroy_pool(saver->pool);
    saver->pool = NULL;
}
