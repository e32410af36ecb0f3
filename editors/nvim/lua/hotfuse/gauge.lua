-- The switch between time and memory, for hints, shading and the hotspots' list.
local M = {}

local function show(gauge)
  local settings = { hotfuse = { hotspotsBy = gauge } }
  -- Servers that start later take the setting from here.
  vim.lsp.config("hotfuse", { settings = settings })
  for _, client in ipairs(vim.lsp.get_clients({ name = "hotfuse" })) do
    client.settings = vim.tbl_deep_extend("force", client.settings, settings)
    client:notify("workspace/didChangeConfiguration", { settings = client.settings })
  end
end

function M.time()
  show("time")
end

function M.memory()
  show("memory")
end

return M
