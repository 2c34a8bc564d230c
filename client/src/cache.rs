//! Cache pools, and the directives that keep files in the DataNodes' memory.

use ringfs_core::Result;
use ringfs_rpc::cache::{
    DirectiveEntry, DirectiveFilter, DirectiveOptions, Edit, EditCache, ListDirectives, ListPools,
    PoolEntry, PoolOptions,
};

use crate::Client;

impl Client {
    /// Adds a directive that keeps a file, or the files directly in a directory, in memory. It
    /// gives the id at once, and [`directives`](Self::directives) shows the progress.
    pub async fn cache(&self, path: &str, options: DirectiveOptions) -> Result<u64> {
        let options = DirectiveOptions { path: Some(path.into()), ..options };
        self.edit_cache(Edit::AddDirective(options)).await
    }

    /// Changes the parts of a directive that `options` gives.
    pub async fn modify_directive(&self, id: u64, options: DirectiveOptions) -> Result<()> {
        self.edit_cache(Edit::ModifyDirective(id, options)).await.map(drop)
    }

    /// Removes a directive, and the memory replicas that only it wanted.
    pub async fn remove_directive(&self, id: u64) -> Result<()> {
        self.edit_cache(Edit::RemoveDirective(id)).await.map(drop)
    }

    /// The directives that match, in the pools that this user may read.
    pub async fn directives(&self, filter: DirectiveFilter) -> Result<Vec<DirectiveEntry>> {
        let (mut call, mut entries) = (ListDirectives { after: 0, filter }, Vec::new());
        loop {
            let page = self.ask(&call).await?;
            entries.extend(page.entries);
            match entries.last() {
                Some(last) if page.more => call.after = last.id,
                _ => return Ok(entries),
            }
        }
    }

    /// Makes a cache pool. Only the superuser makes, changes and removes them.
    pub async fn add_pool(&self, name: &str, options: PoolOptions) -> Result<()> {
        self.edit_cache(Edit::AddPool(name.into(), options)).await.map(drop)
    }

    /// Changes the parts of a cache pool that `options` gives.
    pub async fn modify_pool(&self, name: &str, options: PoolOptions) -> Result<()> {
        self.edit_cache(Edit::ModifyPool(name.into(), options)).await.map(drop)
    }

    /// Removes a cache pool and its directives.
    pub async fn remove_pool(&self, name: &str) -> Result<()> {
        self.edit_cache(Edit::RemovePool(name.into())).await.map(drop)
    }

    /// Every cache pool, by name.
    pub async fn pools(&self) -> Result<Vec<PoolEntry>> {
        let (mut call, mut entries) = (ListPools { after: String::new() }, Vec::new());
        loop {
            let page = self.ask(&call).await?;
            entries.extend(page.entries);
            match entries.last() {
                Some(last) if page.more => call.after.clone_from(&last.name),
                _ => return Ok(entries),
            }
        }
    }

    async fn edit_cache(&self, edit: Edit) -> Result<u64> {
        self.shared.session.mutate(EditCache::from(edit)).await
    }
}
